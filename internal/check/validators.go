package check

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	coreadmission "sigs.k8s.io/cluster-api/core/webhooks/admission"
	"sigs.k8s.io/cluster-api/feature"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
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

// correcting is a Writer whose errors, nil too, go through a function.
type correcting struct {
	client.Writer
	correct func(context.Context, error) error
}

func (c correcting) Create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	return c.correct(ctx, c.Writer.Create(ctx, object, options...))
}

func (c correcting) Patch(ctx context.Context, object client.Object, patch client.Patch, options ...client.PatchOption) error {
	return c.correct(ctx, c.Writer.Patch(ctx, object, patch, options...))
}

// withInputValidators has the input's own classes and Clusters decide where Cluster API's webhooks went by the live ones.
func (c *checker) withInputValidators(in *inputObject) client.Writer {
	return correcting{c.Client, func(ctx context.Context, err error) error {
		switch {
		case err == nil:
		case deniedByClusterWebhook.MatchString(err.Error()) && !aboutFeatureGate.MatchString(err.Error()):
			if class := c.input[classOf(in.estimate)]; class != nil {
				return c.validateCluster(ctx, in, class)
			}
		case deniedByClassWebhook.MatchString(err.Error()):
			return capi.WithoutCauses(err, func(cause metav1.StatusCause) bool {
				names := usedByClusters.FindStringSubmatch(cause.Message)
				return names != nil && c.changedUsersOf(in.key).HasAll(strings.Split(names[1], ",")...)
			})
		}
		return err
	}}
}

// changedUsersOf names the live Clusters of a class that the input deletes or has. Those that it has are validated against the new class.
func (c *checker) changedUsersOf(class graph.Key) sets.Set[string] {
	names := sets.New[string]()
	for _, cluster := range c.clusters {
		if key := graph.KeyOf(cluster); classOf(cluster) == class && (c.input[key] != nil || c.deletes(key)) {
			names.Insert(key.Name)
		}
	}
	return names
}

var enableTopology = sync.OnceValue(func() error {
	return feature.MutableGates.SetFromMap(map[string]bool{string(feature.ClusterTopology): true})
})

// validateCluster runs Cluster API's validating webhook with the class of the input.
// The variables are left to the rendering, since their rules are programs.
func (c *checker) validateCluster(ctx context.Context, in, inputClass *inputObject) error {
	class, err := capi.Typed[clusterv1.ClusterClass](inputClass.Unstructured)
	if err := errors.Join(err, enableTopology()); err != nil {
		return err
	}
	// The webhook waits for a class to be reconciled.
	class.Status.Conditions = []metav1.Condition{{Type: clusterv1.ClusterClassVariablesReadyCondition, Status: metav1.ConditionTrue}}
	validator := &coreadmission.Cluster{Client: readerWithClass{c.Client, class}}
	if in.before == nil {
		_, err = validator.ValidateCreate(ctx, typedCluster(in.estimate))
	} else {
		_, err = validator.ValidateUpdate(ctx, typedCluster(in.before), typedCluster(in.estimate))
	}
	return capi.WithoutCauses(err, func(cause metav1.StatusCause) bool { return aboutFeatureGate.MatchString(cause.Message) })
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
