package lab

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coordinationv1 "k8s.io/client-go/applyconfigurations/coordination/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// renewLeases keeps the Lease of each manager for as long as it runs, for the
// duration that each has by default. Outside a pod the managers cannot hold one.
func (l *Lab) renewLeases(ctx context.Context) {
	const period = 2 * time.Second
	leases := []struct {
		process, namespace, name string
		seconds                  int32
	}{
		{CoreManager, "capi-system", "controller-leader-election-capi", 15},
		{KCPManager, "capi-kubeadm-control-plane-system", "kubeadm-control-plane-manager-leader-election-capi", 60},
		{BootstrapManager, "capi-kubeadm-bootstrap-system", "kubeadm-bootstrap-manager-leader-election-capi", 15},
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for _, lease := range leases {
			if !l.Process(lease.process).Running() {
				continue
			}
			renewed := coordinationv1.Lease(lease.name, lease.namespace).WithSpec(coordinationv1.LeaseSpec().
				WithHolderIdentity(lease.process).WithLeaseDurationSeconds(lease.seconds).WithRenewTime(metav1.NowMicro()))
			if err := l.Client.Apply(ctx, renewed, client.FieldOwner("lab"), client.ForceOwnership); err != nil {
				ctrl.Log.Error(err, "Could not renew a Lease", "lease", lease.name)
			}
		}
	}, period)
}
