package check

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	coreadmission "sigs.k8s.io/cluster-api/core/webhooks/admission"
	"sigs.k8s.io/cluster-api/feature"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

// Cluster API's webhooks judge a Cluster by its live class, and a class by its live Clusters.
// So they refuse a sound change to both, such as a variable that a class gains and a Cluster sets.
var (
	deniedByClusterWebhook = regexp.MustCompile(`^admission webhook "\w+\.cluster\.cluster\.x-k8s\.io" denied`)
	deniedByClassWebhook   = regexp.MustCompile(`^admission webhook "\w+\.clusterclass\.cluster\.x-k8s\.io" denied`)
	usedByClusters         = regexp.MustCompile(`is used by Cluster(?:\(s\))? "([^"]+)"`)
	// aboutFeatureGate is for refusals that depend on how the management cluster's controllers were started.
	aboutFeatureGate = regexp.MustCompile(`(?i)feature ?(flag|gate)`)
)

// correcting is a Writer whose errors go through a function.
type correcting struct {
	client.Writer
	correct func(context.Context, error) error
}

func (c correcting) Create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	return c.after(ctx, c.Writer.Create(ctx, object, options...))
}

func (c correcting) Patch(ctx context.Context, object client.Object, patch client.Patch, options ...client.PatchOption) error {
	return c.after(ctx, c.Writer.Patch(ctx, object, patch, options...))
}

func (c correcting) after(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	return c.correct(ctx, err)
}

// withInputValidators has the input's own classes and Clusters decide where Cluster API's webhooks went by the live ones.
func (n *namespace) withInputValidators(via client.Writer, in *inputObject) client.Writer {
	switch in.GroupVersionKind() {
	case capi.Cluster:
		cluster := n.clusters[in.GetName()]
		if cluster == nil || n.inputClass(cluster) == nil {
			return via
		}
		return correcting{via, func(ctx context.Context, err error) error {
			if !deniedByClusterWebhook.MatchString(err.Error()) || aboutFeatureGate.MatchString(err.Error()) {
				return err
			}
			return n.validateCluster(ctx, cluster, in)
		}}
	case capi.ClusterClass:
		return correcting{via, func(_ context.Context, err error) error {
			if !deniedByClassWebhook.MatchString(err.Error()) {
				return err
			}
			return withoutCauses(err, func(cause metav1.StatusCause) bool {
				names := usedByClusters.FindStringSubmatch(cause.Message)
				return names != nil && !slices.ContainsFunc(strings.Split(names[1], ","), func(name string) bool { return !n.changesUser(in, name) })
			})
		}}
	default:
		return via
	}
}

// changesUser reports whether the input has or deletes a live Cluster of a class. One that it has is then validated against its new class.
func (w *world) changesUser(class *inputObject, name string) bool {
	return slices.ContainsFunc(w.sorted(), func(n *namespace) bool {
		live := typedCluster(n.liveClusters[name])
		return live != nil && live.GetClassKey() == client.ObjectKeyFromObject(class) && (n.input[capi.ClusterRef(name)] != nil || n.clusters[name] == nil)
	})
}

var enableTopology = sync.OnceValue(func() error {
	return feature.MutableGates.SetFromMap(map[string]bool{string(feature.ClusterTopology): true})
})

// validateCluster runs Cluster API's validating webhook with the class of the input.
// The variables are left to the rendering, since their rules are programs.
func (n *namespace) validateCluster(ctx context.Context, cluster *clusterv1.Cluster, in *inputObject) error {
	class, err := capi.Typed[clusterv1.ClusterClass](n.inputClass(cluster).Unstructured)
	if err := errors.Join(err, enableTopology()); err != nil {
		return err
	}
	// The webhook waits for a class to be reconciled.
	class.Status.Conditions = []metav1.Condition{{Type: clusterv1.ClusterClassVariablesReadyCondition, Status: metav1.ConditionTrue}}
	validator := &coreadmission.Cluster{Client: readerWithClass{n.Client, class}}
	if in.before == nil {
		_, err = validator.ValidateCreate(ctx, cluster)
	} else {
		_, err = validator.ValidateUpdate(ctx, typedCluster(in.before), cluster)
	}
	return withoutCauses(err, func(cause metav1.StatusCause) bool { return aboutFeatureGate.MatchString(cause.Message) })
}

// withoutCauses takes some field errors out of a refusal, which may be nil.
func withoutCauses(err error, drop func(metav1.StatusCause) bool) error {
	var refusal *apierrors.StatusError
	if !errors.As(err, &refusal) || refusal.ErrStatus.Details == nil || len(refusal.ErrStatus.Details.Causes) == 0 {
		return err
	}
	status := refusal.ErrStatus.DeepCopy()
	if status.Details.Causes = slices.DeleteFunc(status.Details.Causes, drop); len(status.Details.Causes) == 0 {
		return nil
	}
	return &apierrors.StatusError{ErrStatus: *status}
}

// readerWithClass has one ClusterClass in place of the stored one.
type readerWithClass struct {
	client.Reader
	class *clusterv1.ClusterClass
}

func (r readerWithClass) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	if class, ok := into.(*clusterv1.ClusterClass); ok && key == client.ObjectKeyFromObject(r.class) {
		r.class.DeepCopyInto(class)
		return nil
	}
	return r.Reader.Get(ctx, key, into, options...)
}

// List finds no MachinePool: to judge those, the validator would connect to the workload cluster.
func (r readerWithClass) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	if _, pools := into.(*clusterv1.MachinePoolList); pools {
		return nil
	}
	return r.Reader.List(ctx, into, options...)
}
