package preflight

import (
	"cmp"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/text"
)

const (
	// standIn names a Cluster or an owner that does not exist.
	standIn              = "capiguard-stand-in"
	standInUID types.UID = "00000000-0000-4000-8000-000000000000"

	// Where Cluster API puts five random characters, a probe has these. Theirs
	// never hold a vowel, so a probe cannot collide with a real object.
	machineSuffix    = "probe"
	machineSetSuffix = "guard"

	// maxDetail leaves room for a few field errors, and keeps a condition readable.
	maxDetail = 1000
)

// clone is one object that an owner needs, before its verdict.
type clone struct {
	Finding
	build builder
	// madeUpTerms name the parts of the probe that we made up, such as its name. A refusal
	// that mentions one of them says nothing about the real clone.
	madeUpTerms []string
	// madeFrom is the kind of a bootstrap config that is made from its owner. Its template is an empty config.
	madeFrom schema.GroupKind
	// imitated is for a clone that we have not compared with the real controller's.
	imitated bool
	// pruned is for a plain create, which drops unknown fields. Server-side apply refuses them.
	pruned bool
}

// builder makes a clone from its template, if it has one.
type builder func(template *unstructured.Unstructured) (*unstructured.Unstructured, error)

// clonesOf lists the clones that a subject's owner makes for each Machine.
func clonesOf(s Subject) []clone {
	if kind := capi.KindOf(s.Owner); kind != nil {
		switch kind.Cloner {
		case kinds.ByKubeadm:
			return kubeadmClones(s.Owner, s.Cluster)
		case kinds.ByMachineSet:
			return deploymentClones(kind, s.Owner)
		case kinds.AsMachineSet:
			return machineSetMaker(kind, s.Owner).clones(nil)
		case kinds.ByContract:
			return contractClones(kind, s.Owner, s.Cluster)
		}
	}
	unknown := fmt.Errorf("capiguard does not know how a %s in %s makes Machines", s.Owner.GetKind(), s.Owner.GetAPIVersion())
	return []clone{{Finding: ofMachine, build: failing(unknown)}}
}

func failing(err error) builder {
	return func(*unstructured.Unstructured) (*unstructured.Unstructured, error) { return nil, err }
}

// clusterOrStandIn makes up the Cluster of a control plane that has none yet. MadeUpTerms name what that adds to the probes.
func clusterOrStandIn(controlPlane *unstructured.Unstructured, cluster *clusterv1.Cluster) (_ *clusterv1.Cluster, madeUpTerms []string) {
	if cluster != nil {
		return cluster, nil
	}
	name := cmp.Or(capi.ClusterName(controlPlane), controlPlane.GetLabels()[clusterv1.ClusterNameLabel], standIn)
	if name == standIn {
		madeUpTerms = []string{standIn, "cluster-name", "clusterName"}
	}
	return &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: controlPlane.GetNamespace(), Name: name}}, madeUpTerms
}

var ofMachine = Finding{Role: Machine, Kind: capi.Machine.Kind}

func fromTemplate(role Role, ref capi.Ref) Finding {
	return Finding{Role: role, Kind: cloneRef(ref, "").Kind, Template: ref}
}

// cloneRef is how a Machine refers to the clone of a template.
func cloneRef(template capi.Ref, name string) capi.Ref {
	return capi.Ref{APIGroup: template.APIGroup, Kind: strings.TrimSuffix(template.Kind, clusterv1.TemplateSuffix), Name: name}
}

// render builds the clone, and leaves what Cluster API would send of it.
func (c clone) render(template *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	built, err := c.build(template)
	if err != nil {
		return nil, err
	}
	sent := capi.New(built.GroupVersionKind())
	sent.SetName(built.GetName())
	sent.SetNamespace(built.GetNamespace())
	sent.SetLabels(built.GetLabels())
	sent.SetAnnotations(built.GetAnnotations())
	sent.SetFinalizers(built.GetFinalizers())
	owners := built.GetOwnerReferences()
	for i := range owners {
		// Setting it takes a right on the owner that we have no other use for.
		owners[i].BlockOwnerDeletion = nil
		if owners[i].UID == "" {
			owners[i].UID = standInUID
		}
	}
	sent.SetOwnerReferences(owners)
	if spec, ok := built.Object["spec"]; ok {
		sent.Object["spec"] = spec
	}
	return sent, nil
}

func (c clone) denied(cause Cause, detail string, fields []string) Finding {
	f := c.unchecked(cause, detail)
	f.Verdict, f.Fields = Denied, fields
	return f
}

func (c clone) unchecked(cause Cause, detail string) Finding {
	c.Verdict, c.Cause, c.Detail = Unchecked, cause, text.Clip(text.Line(detail), maxDetail)
	return c.Finding
}
