package convergence_test

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/kinds"
)

func ExampleJudge() {
	kcp := &controlplanev1.KubeadmControlPlane{}
	kcp.Spec.Replicas = new(int32(3))
	kcp.Status.Initialization.ControlPlaneInitialized = new(true)

	first := clusterv1.Machine{}
	first.Status.Conditions = []metav1.Condition{{Type: clusterv1.MachineReadyCondition, Status: metav1.ConditionTrue}}

	condition := convergence.Judge(untyped(kinds.KubeadmControlPlane, kcp), convergence.Evidence{
		Cluster:  &clusterv1.Cluster{},
		Machines: []clusterv1.Machine{first},
	}).Condition()
	fmt.Println(condition.Status, condition.Reason)
	fmt.Println(condition.Message)
	// Output:
	// False Scaling
	// 1 of 3 desired machines ready: going from 1 to 3 machines
}
