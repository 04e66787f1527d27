package probe

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/install/ping"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/preflight"
)

// ignoredInMessage finds the names that the server has ignored, in the message of its condition.
var ignoredInMessage = regexp.MustCompile(`was not checked: (\S+(?:'s and \S+)*)'s refusals are ignored`)

// ignoringLikeServer returns a Checker that also ignores the deniers that the server does. It is nil if that would change no finding.
func (p *Prober) ignoringLikeServer(ctx context.Context, nearby *preflight.Subject, findings ...preflight.Finding) *preflight.Checker {
	hasDenier := func(f preflight.Finding) bool { return f.Cause == preflight.ByWebhook || f.Cause == preflight.ByPolicy }
	if nearby == nil || !slices.ContainsFunc(findings, hasDenier) {
		return nil
	}
	var names []string
	if server := p.askServer(ctx, *nearby); server != nil {
		names = server.IgnoreDenialsFrom
	} else if published := meta.FindStatusCondition(capi.Conditions(nearby.Owner), preflight.ConditionType); published != nil {
		// The owner's condition outlasts the server, and needs no right of its own.
		for _, match := range ignoredInMessage.FindAllStringSubmatch(published.Message, -1) {
			names = append(names, strings.Split(match[1], "'s and ")...)
		}
	}
	if len(names) == 0 {
		return nil
	}
	options := p.options
	options.IgnoreDenialsFrom = slices.Concat(options.IgnoreDenialsFrom, names)
	return preflight.NewChecker(p.reader, options)
}

// askServer learns the server's settings from its reply to a dry run, once. It
// needs no right that the caller's own work does not: someone who may undo can
// patch the owner, and someone who may check can create its templates.
func (p *Prober) askServer(ctx context.Context, subject preflight.Subject) *ping.Server {
	p.asked.Do(func() {
		var replies []ping.Reply
		ctx := ping.Collect(ctx, &replies)
		// What counts is the reply, which comes with a refusal too.
		dryRun := client.WithFieldOwner(client.NewDryRunClient(p.live), ping.Manager)
		if subject.Owner.GetUID() != "" {
			// The history webhook is called for any change to its annotations.
			change := `{"metadata":{"annotations":{"` + history.RevisionAnnotation + `":"0"}}}`
			_ = dryRun.Patch(ctx, subject.Owner.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(change)))
		}
		for _, ref := range capi.TemplateRefs(subject.Owner) {
			if len(replies) > 0 {
				break
			}
			if template := p.template(ctx, subject, ref); template != nil {
				_ = dryRun.Create(ctx, template)
			}
		}
		if len(replies) > 0 {
			p.server = &replies[0].Server
		}
	})
	return p.server
}

// template is one of a subject's, as a new object in its owner's namespace, or nil.
func (p *Prober) template(ctx context.Context, subject preflight.Subject, ref capi.Ref) *unstructured.Unstructured {
	var source *unstructured.Unstructured
	var err error
	if i := slices.IndexFunc(subject.Templates, func(given *unstructured.Unstructured) bool { return capi.RefTo(given) == ref }); i >= 0 {
		source = subject.Templates[i].DeepCopy()
	} else if source, err = capi.GetRef(ctx, p.reader, subject.Owner.GetNamespace(), ref); err != nil {
		return nil
	}
	template := capi.New(source.GroupVersionKind())
	template.SetNamespace(subject.Owner.GetNamespace())
	template.SetName(ref.Name)
	// The reply is all that is wanted, so the server need not probe.
	template.SetAnnotations(map[string]string{policy.ModeKey: string(policy.Off)})
	template.Object["spec"] = source.Object["spec"]
	return template
}
