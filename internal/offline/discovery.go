package offline

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/manifest"
)

// discover takes the kinds of the manifests for installed, unless one is surely misspelt.
func (s *Server) discover() {
	s.versions, s.misspelt = map[string]string{}, sets.New[schema.GroupVersionKind]()
	var installed []schema.GroupVersionKind
	for _, kind := range s.options.Kinds {
		if s.isMisspelt(kind) {
			s.misspelt.Insert(kind, kind.GroupVersion().WithKind(strings.TrimSuffix(kind.Kind, clusterv1.TemplateSuffix)))
			continue
		}
		// What is cloned from a template has the template's version.
		for _, name := range []string{kind.Kind, strings.TrimSuffix(kind.Kind, clusterv1.TemplateSuffix)} {
			kind.Kind = name
			installed, s.versions[capi.GroupResource(kind.GroupKind()).String()] = append(installed, kind), kind.Version
			if controlPlane := kinds.ControlPlaneByContract(kind); controlPlane != nil && !kinds.IsBuiltin(kind.GroupKind()) {
				kinds.Add(*controlPlane)
			}
		}
	}
	var versions []schema.GroupVersion
	for _, kind := range installed {
		versions = append(versions, kind.GroupVersion())
	}
	mapper := meta.NewDefaultRESTMapper(versions)
	for _, kind := range installed {
		mapper.Add(kind, meta.RESTScopeNamespace)
		s.misspelt.Delete(kind)
	}
	s.mapper = mapper
}

// isMisspelt holds for a kind that Cluster API's own group lacks, for one of its owners in another group, and for a provider's stray.
func (s *Server) isMisspelt(kind schema.GroupVersionKind) bool {
	if s.options.Schemas.byKind[kind.GroupKind()] != nil {
		return false
	} else if !s.scheme.Recognizes(kind) && s.isStray(kind.GroupKind()) {
		return true
	}
	return kind.Group == capi.Cluster.Group && !s.scheme.Recognizes(kind) || slices.ContainsFunc(kinds.Builtin(), func(own *kinds.Kind) bool {
		return own.Kind == kind.Kind && own.Group != kind.Group
	})
}

// isStray judges a kind that has no CRD. Providers share their groups, so a CRD of the group tells only against
// a kind that is new, and that nothing refers to.
func (s *Server) isStray(kind schema.GroupKind) bool {
	if !manifest.IsClusterAPIGroup(kind.Group) || convert.Knows(kind) {
		return false
	}
	inGroup := func(other schema.GroupKind) bool { return other.Group == kind.Group }
	inOtherCase := func(other schema.GroupKind) bool { return inGroup(other) && strings.EqualFold(other.Kind, kind.Kind) }
	defined := slices.Collect(maps.Keys(s.options.Schemas.byKind))
	if validation.IsDNS1035Label(strings.ToLower(kind.Kind)) != nil || slices.ContainsFunc(defined, inOtherCase) {
		return true
	} else if s.options.Referred.Has(kind) {
		return false
	}
	for key := range s.options.Base {
		if key.GroupKind == kind {
			return false
		}
	}
	return slices.ContainsFunc(defined, inGroup) || slices.ContainsFunc(s.options.Referred.UnsortedList(), inOtherCase)
}

// The labels by which a CRD says which of its versions follow each of Cluster API's contracts.
const oldContract, newContract = "cluster.x-k8s.io/v1beta1", "cluster.x-k8s.io/v1beta2"

// readDefinition makes up a CRD that has no schema, and that says in which version Cluster API uses its kind.
func (s *Server) readDefinition(name string, into client.Object) {
	into.SetName(name)
	if crd, isWhole := into.(*apiextensionsv1.CustomResourceDefinition); isWhole {
		crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter}
	}
	given, version := s.options.Schemas.byName[name], cmp.Or(s.versions[name], "v1beta1")
	switch {
	case strings.HasPrefix(name, "kubeadm"):
		into.SetLabels(labels.Set{oldContract: "v1beta1", newContract: "v1beta2"})
	case given != nil && given.Labels[oldContract]+given.Labels[newContract] != "":
		into.SetLabels(maps.Clone(given.Labels))
	case given != nil && hasNewMachineTemplate(given, version):
		into.SetLabels(labels.Set{newContract: version})
	default:
		into.SetLabels(labels.Set{oldContract: version})
	}
}

// hasNewMachineTemplate tells a control plane's contract by its schema, since a CRD gets its labels only at a release.
func hasNewMachineTemplate(crd *apiextensionsv1.CustomResourceDefinition, version string) bool {
	schema, err := apihelpers.GetSchemaForVersion(crd, version)
	if err != nil || schema == nil || schema.OpenAPIV3Schema == nil {
		return false
	}
	_, has := schema.OpenAPIV3Schema.Properties["spec"].Properties["machineTemplate"].Properties["spec"]
	return has
}

// Scheme implements client.Client.
func (s *Server) Scheme() *runtime.Scheme { return s.scheme }

// RESTMapper implements client.Client.
func (s *Server) RESTMapper() meta.RESTMapper { return s.mapper }

// GroupVersionKindFor implements client.Client.
func (s *Server) GroupVersionKindFor(object runtime.Object) (schema.GroupVersionKind, error) {
	return apiutil.GVKForObject(object, s.scheme)
}

// IsObjectNamespaced implements client.Client. The base and the input give every object a namespace in the same way.
func (s *Server) IsObjectNamespaced(runtime.Object) (bool, error) { return true, nil }
