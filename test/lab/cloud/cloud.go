// Package cloud is a simulator. It stands in for the AWS provider's
// controllers, for kubeadm and for kubelets, and builds nothing.
//
// It marks the AWSCluster of each Cluster that is not paused provisioned, so that
// Cluster API's real controllers go on to clone their templates. A Cluster labelled
// RunLabel also gets an API server of its own, and a Node for each Machine.
package cloud

import (
	"context"
	"fmt"
	"net/url"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/capiguard/capiguard/internal/capi"
)

// RunLabel brings a Cluster to life, if it is "true" when that is created.
const RunLabel = "lab.capiguard.io/run"

// Workload is the API server of a living cluster.
type Workload struct {
	Config     *rest.Config
	Kubeconfig []byte
	// Key belongs to the certificate in Config.CAData.
	Key  []byte
	Stop func()

	client client.Client
}

// StartFunc starts the API server of a living cluster.
type StartFunc func(ctx context.Context, namespace, cluster string) (*Workload, error)

type simulator struct {
	client client.Client
	start  StartFunc

	mu        sync.Mutex
	workloads map[types.NamespacedName]*Workload
}

// New returns the simulator, ready to start.
func New(config *rest.Config, scheme *runtime.Scheme, start StartFunc) (ctrl.Manager, error) {
	mgr, err := ctrl.NewManager(config, ctrl.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		return nil, err
	}
	toCluster := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []ctrl.Request {
		name := object.GetLabels()[clusterv1.ClusterNameLabel]
		if name == "" {
			return nil
		}
		return []ctrl.Request{{NamespacedName: types.NamespacedName{Namespace: object.GetNamespace(), Name: name}}}
	})
	return mgr, ctrl.NewControllerManagedBy(mgr).
		Named("cloud-simulator").
		For(&clusterv1.Cluster{}).
		Watches(aws("AWSCluster", "", ""), toCluster).
		Watches(&clusterv1.Machine{}, toCluster).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 4,
			SkipNameValidation:      new(true), // A test may run two labs.
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](100*time.Millisecond, 5*time.Second),
		}).
		Complete(&simulator{
			client: client.WithFieldOwner(mgr.GetClient(), "cloud-simulator"), start: start, workloads: map[types.NamespacedName]*Workload{},
		})
}

func aws(kind, namespace, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion("infrastructure.cluster.x-k8s.io/v1beta2")
	object.SetKind(kind)
	object.SetNamespace(namespace)
	object.SetName(name)
	return object
}

func (s *simulator) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	cluster := &clusterv1.Cluster{}
	if err := s.client.Get(ctx, request.NamespacedName, cluster); err != nil {
		if client.IgnoreNotFound(err) == nil {
			s.bury(request.NamespacedName)
		}
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if cluster.Spec.InfrastructureRef.Kind != "AWSCluster" || !cluster.DeletionTimestamp.IsZero() || capi.ClusterPaused(cluster) {
		return ctrl.Result{}, nil
	}
	if cluster.Labels[RunLabel] != "true" {
		// Nothing listens on port 1.
		return ctrl.Result{}, s.provision(ctx, cluster, "https://127.0.0.1:1")
	}
	workload, err := s.workloadOf(ctx, cluster)
	if err != nil {
		return ctrl.Result{}, err
	}
	if err := s.provision(ctx, cluster, workload.Config.Host); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, s.bootMachines(ctx, cluster, workload)
}

// provision gives a Cluster's AWSCluster an endpoint, and marks it ready.
func (s *simulator) provision(ctx context.Context, cluster *clusterv1.Cluster, endpoint string) error {
	if provisioned := cluster.Status.Initialization.InfrastructureProvisioned; provisioned != nil && *provisioned {
		return nil
	}
	address, err := url.Parse(endpoint)
	if err != nil {
		return err
	}
	infra := aws("AWSCluster", cluster.Namespace, cluster.Spec.InfrastructureRef.Name)
	return client.IgnoreNotFound(s.markReady(ctx, infra,
		fmt.Sprintf(`{"controlPlaneEndpoint":{"host":%q,"port":%s}}`, address.Hostname(), address.Port()),
		`{"ready":true,"failureDomains":{"zone-a":{"controlPlane":true}}}`))
}

func (s *simulator) markReady(ctx context.Context, object client.Object, spec, status string) error {
	if err := s.client.Patch(ctx, object, mergePatch(`{"spec":%s}`, spec)); err != nil {
		return err
	}
	return s.client.Status().Patch(ctx, object, mergePatch(`{"status":%s}`, status))
}

func mergePatch(format string, args ...any) client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
}
