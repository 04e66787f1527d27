package shipped

import (
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/rules"
)

// ProtectionPolicy is the name of the policy that refuses to delete a protected Cluster and its parts, and of its binding.
const ProtectionPolicy = "capiguard-protection"

// Protection is a policy and its binding. The API server evaluates the policy once for each protected
// Cluster in the namespace of the deleted object, with that Cluster as params. [rules.Protected] predicts its answer.
func Protection() []runtime.Object {
	providers := DryRunRule(admissionv1.Delete, kinds.ControlPlaneGroup)
	providers.APIGroups, providers.Resources = append(providers.APIGroups, kinds.ProviderGroups...), []string{"*"}
	objects := bound(ProtectionPolicy, admissionv1.ValidatingAdmissionPolicySpec{
		FailurePolicy: new(admissionv1.Ignore),
		ParamKind:     &admissionv1.ParamKind{APIVersion: capi.Cluster.GroupVersion().String(), Kind: capi.Cluster.Kind},
		MatchConstraints: &admissionv1.MatchResources{
			ResourceRules: []admissionv1.NamedRuleWithOperations{
				DryRunRule(admissionv1.Delete, corev1.GroupName, "namespaces"),
				DryRunRule(admissionv1.Delete, capi.Cluster.Group, "clusters", "machinedeployments", "machinepools", "machinesets"),
				providers,
			},
			// This selects every namespace. With no selector, the API server fails the deletion of an object
			// whose Namespace was removed by force, whatever the failure policy says.
			NamespaceSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
				{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpExists},
			}},
		},
		Variables: protectionVariables(),
		Validations: []admissionv1.Validation{{
			Expression: "variables.isLeaving || !(request.kind.kind == 'Namespace' || variables.isCluster || variables.isReferredTo ||\n" +
				"(variables.isPool || variables.isProvidersPool) && !variables.isDroppedByTopology)",
			MessageExpression: fmt.Sprintf("'Cluster ' + params.metadata.name + ' has the label %[1]s. ' +\n"+
				"(variables.isPool ? 'Scale this pool to 0 first, or lift' : 'To delete this, lift') + ' the protection: ' +\n"+
				"'kubectl label -n ' + params.metadata.namespace + ' cluster/' + params.metadata.name + ' %[1]s-'", rules.ProtectLabel),
			Reason: new(metav1.StatusReasonForbidden),
		}},
	})
	objects[1].(*admissionv1.ValidatingAdmissionPolicyBinding).Spec.ParamRef = &admissionv1.ParamRef{
		Selector:                &metav1.LabelSelector{MatchLabels: map[string]string{rules.ProtectLabel: "true"}},
		ParameterNotFoundAction: new(admissionv1.AllowAction),
	}
	return objects
}

// protectionVariables take a name from oldObject, since the DELETE of a collection has none in its request.
func protectionVariables() []admissionv1.Variable {
	label := func(key string) string { return "oldObject.metadata.?labels[?'" + key + "']" }
	isUnlisted := func(pools, nameLabel string) string {
		return fmt.Sprintf("%[2]s.hasValue() &&\n!params.spec.?topology.?workers.?%[1]s.orValue([]).exists(p, p.name == %[2]s.value())",
			pools, label(nameLabel))
	}
	return []admissionv1.Variable{
		{Name: "isLeaving", Expression: "has(params.metadata.deletionTimestamp) || has(oldObject.metadata.deletionTimestamp) ||\n" +
			"oldObject.metadata.?annotations[?'" + capi.MoveAnnotation + "'].hasValue()"},
		{Name: "isCore", Expression: "request.kind.group == '" + capi.Cluster.Group + "'"},
		// Params come from a cache, which may still have a label that was removed a moment ago.
		{Name: "isCluster", Expression: "variables.isCore && request.kind.kind == 'Cluster' &&\n" +
			"oldObject.metadata.name == params.metadata.name && " + label(rules.ProtectLabel) + ".orValue('') == 'true'"},
		{Name: "isReferredTo", Expression: "['controlPlaneRef', 'infrastructureRef'].exists(ref, ref in params.spec &&\n" +
			"params.spec[ref].apiGroup == request.kind.group && params.spec[ref].kind == request.kind.kind &&\n" +
			"params.spec[ref].name == oldObject.metadata.name)"},
		{Name: "isPool", Expression: "variables.isCore && oldObject.?spec.?clusterName.orValue('') == params.metadata.name &&\n" +
			"oldObject.spec.?replicas.orValue(1) != 0 &&\n" +
			"!oldObject.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'MachineDeployment')"},
		// Cluster API deletes it only with its MachinePool, which was let by. Instances may still be listed just after a scale to 0.
		{Name: "isProvidersPool", Expression: "!request.userInfo.?username.orValue('').matches('" + capi.CoreManager + "') &&\n" +
			"!variables.isCore && request.kind.kind.endsWith('" + kinds.MachinePoolSuffix + "') &&\n" +
			label(clusterv1.ClusterNameLabel) + ".orValue('') == params.metadata.name &&\n" +
			"size(oldObject.?spec.?providerIDList.orValue([])) > 0"},
		{Name: "isDroppedByTopology", Expression: label(clusterv1.ClusterTopologyOwnedLabel) + ".hasValue() && (\n" +
			isUnlisted("machineDeployments", clusterv1.ClusterTopologyMachineDeploymentNameLabel) + " ||\n" +
			isUnlisted("machinePools", clusterv1.ClusterTopologyMachinePoolNameLabel) + ")"},
	}
}
