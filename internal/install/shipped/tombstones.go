package shipped

import (
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/tombstone"
)

// TombstonePolicy is the name of the policy that lets only the server write a tombstone, and of its binding.
const TombstonePolicy = "capiguard-tombstones"

// TombstoneCRD defines [tombstone.Tombstone].
func TombstoneCRD() *apiextensionsv1.CustomResourceDefinition {
	type properties = map[string]apiextensionsv1.JSONSchemaProps
	kind := tombstone.Kind
	spec := apiextensionsv1.JSONSchemaProps{Type: "object", Required: []string{"deletedAt", "object"}, Properties: properties{
		"deletedAt": {Type: "string", Format: "date-time"},
		"deletedBy": {Type: "string"},
		"object": {
			Type: "object", XPreserveUnknownFields: new(true), XMapType: new("atomic"),
			Description: "The deleted object and its history, with a seal in place of each secret.",
		},
	}}
	return &apiextensionsv1.CustomResourceDefinition{
		TypeMeta: metav1.TypeMeta{APIVersion: capi.CRD.GroupVersion().String(), Kind: capi.CRD.Kind},
		// Like a history, the tombstones outlast an uninstall. "kubectl capiguard cleanup" removes them.
		ObjectMeta: metav1.ObjectMeta{
			Name: tombstone.Resource + "." + kind.Group, Annotations: map[string]string{policy.HelmKeepAnnotation: "keep"},
		},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: kind.Group, Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind.Kind, Plural: tombstone.Resource},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: kind.Version, Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
					Type: "object", Required: []string{"spec"}, Properties: properties{"spec": spec},
					Description: "A deleted object of Cluster API, which kubectl capiguard shows and can create again.",
				}},
				AdditionalPrinterColumns: []apiextensionsv1.CustomResourceColumnDefinition{
					{Name: "Kind", Type: "string", JSONPath: ".spec.object.kind"},
					{Name: "Object", Type: "string", JSONPath: ".spec.object.metadata.name"},
					{Name: "User", Type: "string", JSONPath: ".spec.deletedBy"},
					{Name: "Deleted", Type: "date", JSONPath: ".spec.deletedAt"},
				},
			}},
		},
	}
}

// TombstoneGuard is a policy and its binding.
// An undo creates what a tombstone holds with its caller's rights, so no one else may fill one in.
func TombstoneGuard() []runtime.Object {
	return bound(TombstonePolicy, admissionv1.ValidatingAdmissionPolicySpec{
		FailurePolicy: new(admissionv1.Fail),
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{
			DryRunRule(admissionv1.Create, tombstone.Kind.Group, tombstone.Resource),
			DryRunRule(admissionv1.Update, tombstone.Kind.Group, tombstone.Resource),
		}},
		Validations: []admissionv1.Validation{{
			Expression: fmt.Sprintf("oldObject == null ? request.userInfo.?username.orValue('') == %q : object.spec == oldObject.spec", Account),
			Message:    "only capiguard's server may write a tombstone", Reason: new(metav1.StatusReasonForbidden),
		}},
	})
}
