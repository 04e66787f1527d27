package cloud

import (
	"context"
	"fmt"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

// RefuseLabel on a Machine has the cloud lack its SSH key. With the value "terminal" the
// provider gives up, in failureMessage. With any other it reports an error in a condition.
const RefuseLabel = "lab.capiguard.io/refuse"

// refuse reports on an AWSMachine as the provider does when the cloud will not start an instance.
func (s *simulator) refuse(ctx context.Context, machine *clusterv1.Machine) (refused bool, _ error) {
	how, refused := machine.Labels[RefuseLabel]
	if !refused {
		return false, nil
	}
	infra := aws("AWSMachine", machine.Namespace, machine.Spec.InfrastructureRef.Name)
	if err := s.client.Get(ctx, client.ObjectKeyFromObject(infra), infra); err != nil {
		return true, client.IgnoreNotFound(err)
	}
	words := fmt.Sprintf("failed to run instance: InvalidKeyPair.NotFound: The key pair '%s' does not exist",
		capi.String(infra, "spec", "sshKeyName"))
	if how == "terminal" {
		return true, s.client.Status().Patch(ctx, infra, mergePatch(`{"status":{"failureReason":"CreateError","failureMessage":%q}}`, words))
	}
	const condition = `{"type":%q,"status":"False","severity":"Error","reason":"InstanceProvisionFailed","message":%q,"lastTransitionTime":%q}`
	since := machine.CreationTimestamp.UTC().Format(time.RFC3339)
	return true, s.client.Status().Patch(ctx, infra, mergePatch(`{"status":{"conditions":[`+condition+`,`+condition+`]}}`,
		"Ready", "0 of 2 completed", since, "InstanceReady", words, since))
}
