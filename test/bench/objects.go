package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/test/lab"
)

var poolKind, controlPlaneKind = kinds.MachineDeployment.GroupVersionKind, kinds.KubeadmControlPlane.GroupVersionKind

// ownersPerCluster is a control plane and three pools.
const ownersPerCluster = 4

// clusterFile is the example cluster under another name, with three pools that
// each have their own templates. It is paused, so that no Machine is made.
func (b *bench) clusterFile(name string) ([]byte, error) {
	example, err := os.ReadFile(filepath.Join(b.Root, "examples", "cluster.yaml"))
	if err != nil {
		return nil, err
	}
	const separator = "---\n"
	documents := strings.Split(strings.Replace(string(example), "\nspec:\n", "\nspec:\n  paused: true\n", 1), separator)
	for i := range documents {
		// Every change to a paused cluster would draw this warning.
		documents[i] = strings.Replace(documents[i], "\nmetadata:\n", "\nmetadata:\n  annotations: {capiguard.io/ignore: Paused}\n", 1)
	}
	first := slices.IndexFunc(documents, func(document string) bool { return strings.Contains(document, "kind: MachineDeployment") })
	pool := strings.Join(documents[first:], separator)
	documents = append(documents, strings.ReplaceAll(pool, "workers", "batch"), strings.ReplaceAll(pool, "workers", "edge"))
	return []byte(strings.ReplaceAll(strings.Join(documents, separator), "shop", name) + separator), nil
}

// subject is the namespace of a cluster named shop.
type subject string

// createSubject stores the templates first, so that each owner is judged once.
func (b *bench) createSubject(ctx context.Context, s subject) error {
	file, err := b.clusterFile("shop")
	if err := errors.Join(err, b.createNamespace(ctx, s)); err != nil {
		return err
	}
	objects, err := lab.Decode(file)
	if err != nil {
		return err
	}
	for _, owners := range []bool{false, true} {
		for _, object := range objects {
			if slices.Contains([]schema.GroupVersionKind{controlPlaneKind, poolKind}, object.GroupVersionKind()) != owners {
				continue
			}
			object.SetNamespace(string(s))
			if err := b.Client.Create(ctx, object); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *bench) createNamespace(ctx context.Context, name subject) error {
	return b.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: string(name)}})
}

func (s subject) pool(name string) *unstructured.Unstructured {
	md := capi.New(poolKind)
	md.SetNamespace(string(s))
	md.SetName("shop-" + name)
	return md
}

// Merge patches that differ for each n.
func inPlace(n int) []byte {
	return fmt.Appendf(nil, `{"spec":{"rollout":{"strategy":{"rollingUpdate":{"maxSurge":%d}}}}}`, 2+n)
}

func relabel(n int) []byte {
	return fmt.Appendf(nil, `{"spec":{"template":{"metadata":{"labels":{"node.cluster.x-k8s.io/tier":"t%d"}}}}}`, n)
}

func annotate(n int) []byte { return fmt.Appendf(nil, `{"metadata":{"annotations":{"note":"%d"}}}`, n) }

func scale(n int) []byte { return fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, 3+n%2) }

func mergePatch(patch []byte) client.Patch { return client.RawPatch(types.MergePatchType, patch) }

// fillHistory gives a pool as many revisions as are kept.
func (b *bench) fillHistory(ctx context.Context, md *unstructured.Unstructured) error {
	for n := range 21 {
		if err := b.Client.Patch(ctx, md, mergePatch(relabel(-n)), client.FieldOwner("kubectl-patch")); err != nil {
			return err
		}
	}
	return nil
}

// deniedTemplate is one that the AWS provider accepts, and whose clones it denies.
func deniedTemplate(name string) []byte {
	return fmt.Appendf(nil, `{"apiVersion":"infrastructure.cluster.x-k8s.io/v1beta2","kind":"AWSMachineTemplate","metadata":{"name":%q},
		"spec":{"template":{"spec":{"instanceType":"m6i.large","marketType":"CapacityBlock"}}}}`, name)
}

const denial = "capacityReservationID"

// poolOn is a new pool of the subject, whose machines come from template.
func (b *bench) poolOn(name, template string) ([]byte, error) {
	file, err := b.clusterFile("shop")
	if err != nil {
		return nil, err
	}
	objects, err := lab.Decode(bytes.ReplaceAll(file, []byte("AWSMachineTemplate, name: shop-workers"),
		[]byte("AWSMachineTemplate, name: "+template)))
	if err != nil {
		return nil, err
	}
	md := objects[slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == poolKind.Kind })]
	md.SetName(name)
	// The subject is paused, and nothing in a paused Cluster is refused.
	if err := unstructured.SetNestedField(md.Object, "elsewhere", "spec", "clusterName"); err != nil {
		return nil, err
	}
	if err := unstructured.SetNestedField(md.Object, "elsewhere", "spec", "template", "spec", "clusterName"); err != nil {
		return nil, err
	}
	return md.MarshalJSON()
}
