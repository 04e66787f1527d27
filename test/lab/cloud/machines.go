package cloud

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// bootMachines boots each Machine that has its bootstrap data and no provider ID yet.
func (s *simulator) bootMachines(ctx context.Context, cluster *clusterv1.Cluster, workload *Workload) error {
	var machines clusterv1.MachineList
	if err := s.client.List(ctx, &machines, client.InNamespace(cluster.Namespace),
		client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.Name}); err != nil {
		return err
	}
	var errs []error
	for _, machine := range machines.Items {
		if machine.Spec.Bootstrap.DataSecretName != nil && machine.Spec.ProviderID == "" && machine.DeletionTimestamp.IsZero() {
			errs = append(errs, s.boot(ctx, &machine, workload.client))
		}
	}
	return errors.Join(errs...)
}

func (s *simulator) boot(ctx context.Context, machine *clusterv1.Machine, workload client.Client) error {
	if refused, err := s.refuse(ctx, machine); refused || err != nil {
		return err
	}
	node := nodeOf(machine)
	if _, controlPlane := machine.Labels[clusterv1.MachineControlPlaneLabel]; controlPlane {
		const role = "node-role.kubernetes.io/control-plane"
		node.Labels = map[string]string{role: ""}
		node.Spec.Taints = []corev1.Taint{{Key: role, Effect: corev1.TaintEffectNoSchedule}}
		if err := s.bootControlPlane(ctx, machine, workload); err != nil {
			return err
		}
	}
	if err := workload.Create(ctx, node); client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	return s.markReady(ctx, aws("AWSMachine", machine.Namespace, machine.Spec.InfrastructureRef.Name),
		fmt.Sprintf(`{"providerID":%q}`, node.Spec.ProviderID), `{"ready":true}`)
}

func nodeOf(machine *clusterv1.Machine) *corev1.Node {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: machine.Name},
		Spec:       corev1.NodeSpec{ProviderID: "aws:///simulated/" + machine.Name},
		Status: corev1.NodeStatus{
			NodeInfo:   corev1.NodeSystemInfo{KubeletVersion: machine.Spec.Version},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
	for _, pressure := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: pressure, Status: corev1.ConditionFalse})
	}
	return node
}

func (s *simulator) bootControlPlane(ctx context.Context, machine *clusterv1.Machine, workload client.Client) error {
	for _, component := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: metav1.NamespaceSystem,
				Name:      component + "-" + machine.Name,
				Labels:    map[string]string{"tier": "control-plane", "component": component},
				// A drain skips mirror pods. It would wait for ever on a plain one.
				Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "simulated"},
			},
			Spec: corev1.PodSpec{NodeName: machine.Name, Containers: []corev1.Container{{Name: component, Image: component}}},
		}
		if err := workload.Create(ctx, pod); client.IgnoreAlreadyExists(err) != nil {
			return err
		}
		if err := workload.Status().Patch(ctx, pod,
			mergePatch(`{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`)); err != nil {
			return err
		}
	}
	// Without this, the control plane's controller tries to read the date through a port-forward.
	config := &bootstrapv1.KubeadmConfig{
		ObjectMeta: metav1.ObjectMeta{Namespace: machine.Namespace, Name: machine.Spec.Bootstrap.ConfigRef.Name},
	}
	return s.client.Patch(ctx, config, mergePatch(`{"metadata":{"annotations":{%q:%q}}}`,
		clusterv1.MachineCertificatesExpiryDateAnnotation, machine.CreationTimestamp.AddDate(1, 0, 0).Format(time.RFC3339)))
}
