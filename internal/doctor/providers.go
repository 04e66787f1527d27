package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/install"
	"github.com/capiguard/capiguard/internal/install/shipped"
	"github.com/capiguard/capiguard/internal/kinds"
)

func (d doctor) customResources(ctx context.Context) (resources []schema.GroupResource, _ error) {
	// Only the metadata: with their schemas, the CRDs are tens of megabytes.
	crds := capi.MetadataList(capi.CRD)
	err := d.client.List(ctx, crds)
	for _, crd := range crds.Items {
		resources = append(resources, schema.ParseGroupResource(crd.Name))
	}
	return resources, err
}

// templateKinds finds the kinds that Cluster API could clone for a Machine: those
// named as the contract suggests, and any other that an owner refers to. With an
// error it returns those that it did find.
func (d doctor) templateKinds(ctx context.Context, customResources []schema.GroupResource) ([]schema.GroupKind, error) {
	candidates := sets.New[schema.GroupKind]()
	var problem error
	for _, resource := range customResources {
		if !strings.HasSuffix(resource.Resource, "templates") {
			continue
		}
		if kind, err := d.client.RESTMapper().KindFor(resource.WithVersion("")); err == nil && kinds.IsMachineTemplate(kind.Kind) {
			candidates.Insert(kind.GroupKind())
		} else if !meta.IsNoMatchError(err) {
			problem = cmp.Or(problem, err)
		}
	}
	owners, err := fleet.Live{Reader: d.client, Unlisted: func(_ *kinds.Kind, err error) { problem = cmp.Or(problem, err) }}.Owners(ctx)
	problem = cmp.Or(problem, err)
	for _, owner := range owners {
		for _, ref := range capi.TemplateRefs(owner) {
			if strings.HasSuffix(ref.Kind, clusterv1.TemplateSuffix) {
				candidates.Insert(ref.GroupKind())
			}
		}
	}

	var found []schema.GroupKind
	for kind := range candidates {
		if _, err := capi.ContractKind(ctx, d.client, kind); err == nil {
			found = append(found, kind)
		} else if !errors.Is(err, capi.ErrNotInstalled) {
			problem = cmp.Or(problem, err)
		}
	}
	slices.SortFunc(found, func(a, b schema.GroupKind) int { return strings.Compare(a.String(), b.String()) })
	return found, problem
}

// checkProviders gives one check for each API group, which is what rights and rules are given for.
func (d doctor) checkProviders(ctx context.Context, templates []schema.GroupKind) (checks []Check) {
	groups := map[string][]schema.GroupKind{}
	for _, kind := range templates {
		groups[kind.Group] = append(groups[kind.Group], kind)
	}
	w := d.webhooks[slices.IndexFunc(d.webhooks, func(w webhook) bool { return w.Name == shipped.TemplateWebhook })]
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		var rules []rbacv1.PolicyRule
		var clones, unseen []string
		for _, kind := range groups[group] {
			clone := strings.TrimSuffix(kind.Kind, clusterv1.TemplateSuffix)
			rules = append(rules,
				shipped.Allow(shipped.Read, group, capi.Resource(kind.Kind)), shipped.Allow([]string{"create"}, group, capi.Resource(clone)))
			clones = append(clones, clone)
			// A webhook that is absent has failed a check of its own.
			if w.entry.Name != "" && kinds.IsMachineTemplate(kind.Kind) && !w.matchesCanary(kind) {
				unseen = append(unseen, kind.Kind)
			}
		}
		check := d.checkRights(ctx, "provider "+group, group, "the server may probe "+strings.Join(clones, ", "), rules)
		if unseen != nil {
			check.Result, check.Command = Failed, addGroup(w.index, group)
			check.Detail += "; the template webhook does not match " + strings.Join(unseen, ", ")
		} else if w.unread != nil && check.Result == OK {
			check = unchecked(check.Name, w.unread)
		}
		checks = append(checks, check)
	}
	return checks
}

// addGroup is safe to paste into a shell: the API server allows a CRD's group only the characters of a DNS name.
func addGroup(index int, group string) string {
	return fmt.Sprintf(`kubectl patch validatingwebhookconfiguration %s --type=json -p '[{"op":"add","path":"/webhooks/%d/rules/-",`+
		`"value":{"apiGroups":[%q],"apiVersions":["*"],"operations":["CREATE","UPDATE"],"resources":["*"]}}]'`,
		install.Name, index, group)
}

// checkControlPlanes lists the kinds of control plane that are installed, and what each gets if the server may read it.
func (d doctor) checkControlPlanes(ctx context.Context, customResources []schema.GroupResource) (checks []Check) {
	for _, resource := range customResources {
		if resource.Group != kinds.ControlPlaneGroup || strings.HasSuffix(resource.Resource, "templates") {
			continue
		}
		crd := &apiextensionsv1.CustomResourceDefinition{}
		if err := d.client.Get(ctx, client.ObjectKey{Name: resource.String()}, crd); apierrors.IsNotFound(err) {
			continue // It was uninstalled after the list.
		} else if err != nil {
			checks = append(checks, unchecked("control plane "+resource.Resource, err))
			continue
		}
		name := "control plane " + crd.Spec.Names.Kind
		kind := kinds.Preferred(schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind})
		if kind == nil || kind.FollowsContract() {
			kind = capi.ControlPlaneIn(crd)
		}
		if kind == nil {
			checks = append(checks, untried(name,
				"it has no machines, or does not follow the contract: nothing is probed, and status goes by its Cluster"))
			continue
		}
		reads := []rbacv1.PolicyRule{shipped.Allow(shipped.Read, resource.Group, resource.Resource)}
		checks = append(checks, d.checkRights(ctx, name, resource.String(), whatItGets(kind), reads))
	}
	return checks
}

func whatItGets(kind *kinds.Kind) string {
	gets := "preflight of its infrastructure machine and its Machine, and a history of the contract's fields"
	if !kind.BootstrapConfig.Empty() {
		gets = "preflight and history, of its " + kind.BootstrapConfig.Kind + " too"
		if kind.FollowsContract() && !kind.Clones.Compared {
			gets += " (whose denial only warns)"
		}
	}
	if kind.AtomicConditions {
		return gets + "; its conditions are on the Cluster, since its own list of them is atomic"
	}
	return gets + "; both conditions"
}
