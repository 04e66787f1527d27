package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/restmapper"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/timeline"
)

// target is an object named on the command line.
type target struct {
	kind schema.GroupVersionKind
	name string
	// resource is a provider's kind as it was typed. The cluster tells which that is: see resolve.
	resource schema.GroupResource
}

// Which kinds a command takes.
var (
	ownersAndClusters = append(ownerKinds(), capi.Cluster)
	// recorded takes in every kind that has a history. The others are told by their names.
	recorded = append(ownerKinds(), capi.Cluster, capi.ClusterClass)
)

// recordedResource matches the other kinds that may have a history, and shortNames are kubectl's for some of those.
var (
	recordedResource = regexp.MustCompile(`(template|.cluster|machinepool|machinehealthcheck)s?$`)
	shortNames       = map[string]string{"mhc": "machinehealthcheck", "mp": "machinepool"}
)

var errObjectAndAll = errors.New("give an object or -A, not both")

// ownerKinds has the pools first, since they are what is named most.
func ownerKinds() (all []schema.GroupVersionKind) {
	for _, kind := range slices.Backward(kinds.Builtin()) {
		if kind.PartOf == nil {
			all = append(all, kind.GroupVersionKind)
		}
	}
	return all
}

// spellings are kubectl's names for a kind, the usual one first.
func spellings(kind schema.GroupVersionKind) []string {
	owner := kinds.Of(kind)
	if kind == capi.ClusterClass {
		return []string{"clusterclass", "cc", "clusterclasses"}
	} else if owner == nil {
		return []string{"cluster", "cl", "clusters"}
	}
	singular := strings.ToLower(kind.Kind)
	return []string{cmp.Or(owner.ShortName, singular), singular, owner.Resource}
}

// kindNamed finds the kind that a resource stands for, with or without its group and version.
func kindNamed(resource string, accepted []schema.GroupVersionKind) (_ schema.GroupVersionKind, known bool) {
	resource, group, _ := strings.Cut(strings.ToLower(resource), ".")
	for _, kind := range append(slices.Clone(accepted), capi.MachineSet) {
		if slices.Contains(spellings(kind), resource) && slices.Contains([]string{"", kind.Group, kind.Version + "." + kind.Group}, group) {
			return kind, true
		}
	}
	return schema.GroupVersionKind{}, false
}

// parseTarget reads "TYPE/NAME" or "TYPE NAME", and returns the other arguments.
func parseTarget(args []string, accepted []schema.GroupVersionKind) (t target, rest []string, err error) {
	var forms []string
	for _, kind := range accepted {
		forms = append(forms, spellings(kind)[0]+"/NAME")
	}
	usage := "name an object as " + strings.Join(forms, " or ")
	takesTemplates := slices.Contains(accepted, capi.ClusterClass)
	if takesTemplates {
		usage += ", or as KIND/NAME a template, a health check, a MachinePool or an infrastructure cluster"
	}
	if len(args) == 0 {
		return t, nil, errors.New(usage)
	}
	resource, name, joined := strings.Cut(args[0], "/")
	if rest = args[1:]; !joined && len(rest) > 0 {
		name, rest = rest[0], rest[1:]
	}
	if kind, known := kindNamed(resource, accepted); known && name != "" {
		return target{kind: kind, name: name}, rest, nil
	}
	typed := schema.ParseGroupResource(strings.ToLower(resource))
	singular := strings.TrimSuffix(typed.Resource, "s")
	isShortName := slices.ContainsFunc(kinds.KnownControlPlanes(), func(kind *kinds.Kind) bool {
		return kind.ShortName != "" && kind.ShortName == typed.Resource
	})
	typed.Resource = cmp.Or(shortNames[typed.Resource], typed.Resource)
	isRecorded := takesTemplates && recordedResource.MatchString(typed.Resource)
	if name != "" && (isShortName || isRecorded || strings.HasSuffix(singular, "controlplane")) {
		return target{name: name, resource: typed}, rest, nil
	}
	return t, nil, fmt.Errorf("cannot use %q: %s", args[0], usage)
}

// parseOnlyTarget is parseTarget for a command with no other arguments.
func parseOnlyTarget(args []string, accepted []schema.GroupVersionKind) (target, error) {
	t, rest, err := parseTarget(args, accepted)
	if len(rest) > 0 {
		return t, fmt.Errorf("unexpected argument %q: name one object", rest[0])
	}
	return t, err
}

// resolve connects, and returns the target's kind.
func (s *session) resolve(t target) (schema.GroupVersionKind, error) {
	if err := s.connect(); err != nil || t.resource.Empty() {
		return t.kind, err
	}
	var served []schema.GroupVersionKind
	for _, kind := range kinds.All() {
		served = append(served, kind.GroupVersionKind)
	}
	if kind, known := kindNamed(t.resource.String(), served); known {
		return kind, nil
	}
	groups := append([]string{capi.Cluster.Group, kinds.ControlPlaneGroup}, kinds.ProviderGroups...)
	if t.resource.Group != "" {
		groups = []string{t.resource.Group}
	}
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(s.discovery)
	for _, group := range groups {
		kind, err := mapper.KindFor(schema.GroupVersionResource{Group: group, Resource: t.resource.Resource})
		if group == capi.Cluster.Group {
			kind.Version = capi.Cluster.Version
		}
		if err == nil && kinds.WithHistory(kind) != nil {
			return kind, nil
		}
	}
	return t.kind, fmt.Errorf("the cluster has no kind %q of Cluster API or a provider; "+
		"if its provider has an API group of its own, write KIND.GROUP", t.resource)
}

// open connects, and reads the target.
func (s *session) open(ctx context.Context, t target) (*unstructured.Unstructured, error) {
	object, err := s.read(ctx, t)
	if err != nil {
		return nil, err
	}
	return object, capi.RequireOwnerIfOfThatKind(object)
}

// read connects, and reads the target. With an error from the API server, the object still has its kind.
func (s *session) read(ctx context.Context, t target) (*unstructured.Unstructured, error) {
	kind, err := s.resolve(t)
	if err != nil {
		return nil, err
	}
	object := capi.New(kind)
	if err := s.client.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: t.name}, object); err != nil {
		return capi.New(kind), fmt.Errorf("in the namespace %s: %w", s.namespace, err)
	}
	return object, nil
}

// openHistory reads the target and its history, from its tombstone if it is deleted.
func (s *session) openHistory(ctx context.Context, t target) (_ *timeline.Object, err error) {
	object, errRead := s.read(ctx, t)
	if errRead != nil && !apierrors.IsNotFound(errRead) || object == nil {
		return nil, errRead
	}
	if s.archive, err = timeline.OpenArchive(ctx, s.client, s.namespace); err != nil {
		return nil, err
	}
	if errRead == nil {
		found := s.archive.Open(ctx, object)
		if found.Kind().IsOwner() {
			err = capi.RequireOwnerIfOfThatKind(object)
		}
		return found, err
	}
	deleted := s.archive.Deleted(graph.Key{GroupKind: object.GroupVersionKind().GroupKind(), Namespace: s.namespace, Name: t.name})
	switch {
	case deleted != nil:
		return deleted, nil
	case s.archive.Forbidden != "":
		return nil, fmt.Errorf("%w, and you may not read %s", errRead, s.archive.Forbidden)
	default:
		return nil, errRead
	}
}
