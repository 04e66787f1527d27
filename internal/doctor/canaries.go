package doctor

import (
	"context"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/install/ping"
	"github.com/capiguard/capiguard/internal/install/shipped"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/preflight"
)

// A canary is an object that is sent as a dry run, to see which webhooks reply.
// Each is the least that Cluster API admits, and refers to nothing that exists.
const (
	canaryName    = "capiguard-doctor"
	canaryVersion = "v1.34.0"
)

var kubeadmTemplate = bootstrapv1.GroupVersion.WithKind("KubeadmConfigTemplate")

// canarySpecs are those of the kinds that are no owners. They have the canaries' name for %[1]s.
var canarySpecs = map[schema.GroupVersionKind]string{
	capi.Cluster: `{topology: {classRef: {name: %[1]s}, version: ` + canaryVersion + `}}`,
	capi.ClusterClass: `{
		infrastructure: {templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: DoctorClusterTemplate, name: %[1]s}},
		controlPlane: {templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: DoctorControlPlaneTemplate, name: %[1]s}}}`,
	capi.HealthCheck: `{clusterName: %[1]s, selector: {matchLabels: {pool: %[1]s}}}`,
	kubeadmTemplate:  `{template: {spec: {preKubeadmCommands: [%[1]s]}}}`,
}

// ownerCanary fills in the fields that a kind describes. If the kind requires
// others, the dry run is refused, and its webhooks are reported as unchecked.
func ownerCanary(kind *kinds.Kind) *unstructured.Unstructured {
	canary := capi.New(kind.GroupVersionKind)
	set := func(path kinds.Path, value any, below ...string) {
		if path != "" {
			_ = unstructured.SetNestedField(canary.Object, value, append(path.Names(), below...)...) // No path leads through a value.
		}
	}
	set(kind.ClusterName, canaryName)
	set(kind.KubernetesVersion, canaryVersion)
	set(kind.Selector, canaryName, "matchLabels", "pool")
	set(kind.MachineTemplate, canaryName, "metadata", "labels", "pool")
	ref := func(group, kind string) any {
		return map[string]any{"apiGroup": group, "kind": kind, "name": canaryName}
	}
	set(kind.InfrastructureRef, ref("infrastructure.cluster.x-k8s.io", "DoctorMachineTemplate"))
	set(kind.BootstrapRef, ref(kubeadmTemplate.Group, "DoctorConfigTemplate"))
	if kind.Cloner.UsesMachineSets() {
		set(kind.MachineTemplate, canaryName, "spec", "clusterName")
	}
	if kind.Cloner == kinds.ByKubeadm {
		set(kind.InlineBootstrap, []any{canaryName}, "preKubeadmCommands")
	}
	return canary
}

// trial is what became of a dry run.
type trial struct {
	kind schema.GroupVersionKind
	// webhook is the only one that the trial speaks for. If it is "", it speaks for each whose rules name the kind.
	webhook string
	replies []ping.Reply
	// err is nil if it passed all of admission, so that every webhook had its turn.
	err error
}

// replyOf is nil if the webhook sent none.
func (t trial) replyOf(w webhook) *ping.Reply {
	if i := slices.IndexFunc(t.replies, func(r ping.Reply) bool { return r.Path == w.Path }); i >= 0 {
		return &t.replies[i]
	}
	return nil
}

// tryAll sends a dry run for each kind that is served. They go at once, since
// Cluster API waits for seconds for a Cluster's missing class.
func (d doctor) tryAll(ctx context.Context, templates []schema.GroupKind) []trial {
	var attempts []func() trial
	for _, kind := range d.owners {
		attempts = append(attempts, func() trial { return d.try(ctx, kind.GroupVersionKind, ownerCanary(kind).Object["spec"]) })
	}
	for _, kind := range []schema.GroupVersionKind{capi.Cluster, capi.ClusterClass, capi.HealthCheck, kubeadmTemplate} {
		attempts = append(attempts, func() trial { return d.tryCanary(ctx, kind) })
	}
	for _, w := range d.webhooks {
		if slices.Contains(templateWebhooks, w.Name) {
			attempts = append(attempts, func() trial { return d.tryTemplates(ctx, w, templates) })
		}
	}

	trials := make([]trial, len(attempts))
	var group sync.WaitGroup
	for i, attempt := range attempts {
		group.Go(func() { trials[i] = attempt() })
	}
	group.Wait()
	return slices.DeleteFunc(trials, trial.hadNothingToTry)
}

func (t trial) hadNothingToTry() bool { return t.kind.Empty() || meta.IsNoMatchError(t.err) }

func (d doctor) tryCanary(ctx context.Context, kind schema.GroupVersionKind) trial {
	var spec map[string]any
	if err := yaml.Unmarshal(fmt.Appendf(nil, canarySpecs[kind], canaryName), &spec); err != nil {
		return trial{kind: kind, err: err}
	}
	return d.try(ctx, kind, spec)
}

func (d doctor) try(ctx context.Context, kind schema.GroupVersionKind, spec any) trial {
	canary, t := capi.New(kind), trial{kind: kind}
	canary.SetNamespace(d.namespace)
	canary.SetName(canaryName)
	canary.Object["spec"] = spec
	err := d.client.Create(ping.Collect(ctx, &t.replies), canary, client.DryRunAll, client.FieldOwner(ping.Manager))
	// A clash of names is found only after admission.
	if !apierrors.IsAlreadyExists(err) {
		t.err = err
	}
	return t
}

func missingNamespace(trials []trial) error {
	for _, t := range trials {
		if t.err == nil {
			continue
		}
		if cause, why := preflight.Explain(t.err); cause == preflight.NamespaceNotFound {
			return fmt.Errorf("cannot send a dry run: %s; name another with -n", why)
		}
	}
	return nil
}

// templateWebhooks are tried with a template, of whichever provider is installed.
var templateWebhooks = []string{shipped.TemplateWebhook, shipped.ProviderHistoryWebhook, shipped.DeletionWebhook}

// tryTemplates tries one kind of template after another, until the webhook has had its turn.
// Kubeadm's comes first, since we know its schema. The trial is zero if there was nothing to try.
func (d doctor) tryTemplates(ctx context.Context, w webhook, templates []schema.GroupKind) (first trial) {
	candidates := slices.DeleteFunc(slices.Clone(templates), func(kind schema.GroupKind) bool {
		isMatched := slices.Contains(kinds.ProviderGroups, kind.Group) || w.matchesCanary(kind)
		return !isMatched || kind == kubeadmTemplate.GroupKind() || !kinds.IsMachineTemplate(kind.Kind)
	})
	if w.Name != shipped.ProviderHistoryWebhook { // Another webhook records kubeadm's.
		candidates = slices.Insert(candidates, 0, kubeadmTemplate.GroupKind())
	}
	for _, kind := range candidates {
		t := d.tryTemplate(ctx, w, kind)
		t.webhook = w.Name
		if !t.hadNothingToTry() && (t.replyOf(w) != nil || t.gaveTurnTo(w)) {
			return t
		}
		if first.hadNothingToTry() {
			first = t
		}
	}
	return first
}

// tryTemplate gives a provider's canary the spec of a stored template, or an empty one.
func (d doctor) tryTemplate(ctx context.Context, w webhook, template schema.GroupKind) trial {
	var err error
	kind := kubeadmTemplate
	if template != kind.GroupKind() {
		if kind, err = capi.ContractKind(ctx, d.client, template); err != nil {
			return trial{kind: template.WithVersion(""), err: err}
		}
	} else if !w.OnDelete {
		return d.tryCanary(ctx, kind)
	}
	stored := capi.NewList(kind)
	err = d.client.List(ctx, stored, client.InNamespace(d.namespace), client.Limit(1))
	switch {
	case w.OnDelete && len(stored.Items) > 0:
		return d.tryDeletion(ctx, &stored.Items[0])
	case w.OnDelete && err != nil:
		return trial{kind: kind, err: err}
	case w.OnDelete:
		return trial{}
	case len(stored.Items) > 0:
		return d.try(ctx, kind, stored.Items[0].Object["spec"])
	default:
		return d.try(ctx, kind, map[string]any{"template": map[string]any{"spec": map[string]any{}}})
	}
}

// tryDeletion dry-runs the deletion of a stored template: the API server calls no webhook for an object that does not exist.
func (d doctor) tryDeletion(ctx context.Context, template client.Object) trial {
	t := trial{kind: template.GetObjectKind().GroupVersionKind()}
	// The API server waits only a second for this webhook, which a first connection can use up.
	for attempt := 0; attempt < 2 && t.err == nil && len(t.replies) == 0; attempt++ {
		t.err = d.client.Delete(ping.Collect(ctx, &t.replies), template, client.DryRunAll, client.GracePeriodSeconds(ping.GracePeriod))
	}
	return t
}
