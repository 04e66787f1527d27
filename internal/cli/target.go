package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
)

// target is an object named on the command line.
type target struct {
	kind schema.GroupVersionKind
	name string
}

// Which kinds a command takes.
var (
	owners            = ownerKinds()
	ownersAndClusters = append(ownerKinds(), capi.Cluster)
)

// ownerKinds has the pools first, since they are what is named most.
func ownerKinds() (all []schema.GroupVersionKind) {
	for _, kind := range slices.Backward(kinds.All()) {
		all = append(all, kind.GroupVersionKind)
	}
	return all
}

// spellings are kubectl's names for a kind, the usual one first.
func spellings(kind schema.GroupVersionKind) []string {
	owner := kinds.Of(kind)
	if owner == nil {
		return []string{"cluster", "cl", "clusters"}
	}
	return slices.DeleteFunc([]string{owner.ShortName, strings.ToLower(kind.Kind), owner.Resource}, func(name string) bool { return name == "" })
}

// kindNamed finds the kind that a resource stands for, with or without its group and version.
func kindNamed(resource string, accepted []schema.GroupVersionKind) (_ schema.GroupVersionKind, known bool) {
	resource, group, _ := strings.Cut(strings.ToLower(resource), ".")
	for _, kind := range accepted {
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
	if len(args) == 0 {
		return t, nil, errors.New(usage)
	}
	resource, name, joined := strings.Cut(args[0], "/")
	if rest = args[1:]; !joined && len(rest) > 0 {
		name, rest = rest[0], rest[1:]
	}
	if kind, known := kindNamed(resource, accepted); known && name != "" {
		return target{kind, name}, rest, nil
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

// open connects, and reads the target.
func (s *session) open(ctx context.Context, t target) (*unstructured.Unstructured, error) {
	if err := s.connect(); err != nil {
		return nil, err
	}
	object := capi.New(t.kind)
	if err := s.client.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: t.name}, object); err != nil {
		return nil, fmt.Errorf("in the namespace %s: %w", s.namespace, err)
	}
	return object, nil
}

// ownersIn returns a Cluster's owners, or just the object if it is one.
func (s *session) ownersIn(ctx context.Context, object *unstructured.Unstructured) ([]*unstructured.Unstructured, error) {
	if object.GroupVersionKind() != capi.Cluster {
		return []*unstructured.Unstructured{object}, nil
	}
	cluster, err := capi.Typed[clusterv1.Cluster](object)
	if err != nil {
		return nil, err
	}
	return fleet.Live{Reader: s.client}.Members(ctx, cluster)
}
