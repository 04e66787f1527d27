package offline

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	webhookerrors "k8s.io/apiserver/pkg/admission/plugin/webhook/errors"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	bootstrapadmission "sigs.k8s.io/cluster-api/bootstrap/kubeadm/webhooks/admission"
	controlplaneadmission "sigs.k8s.io/cluster-api/controlplane/kubeadm/webhooks/admission"
	coreadmission "sigs.k8s.io/cluster-api/core/webhooks/admission"
	"sigs.k8s.io/cluster-api/feature"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// webhook is Cluster API's admission for one kind, in v1beta2.
type webhook struct {
	// setDefaults is nil for a kind that has no defaulter.
	setDefaults func(ctx context.Context, object runtime.Object) error
	// validate takes nil for the old object of a creation.
	validate func(ctx context.Context, object, old runtime.Object) error
	setUp    func(manager.Manager) error
}

// upstreamWebhook is what each of Cluster API's webhooks can do.
type upstreamWebhook[T runtime.Object] interface {
	admission.Validator[T]
	SetupWebhookWithManager(manager.Manager) error
}

func webhookOf[T runtime.Object](upstream upstreamWebhook[T]) webhook {
	w := webhook{setUp: upstream.SetupWebhookWithManager, validate: func(ctx context.Context, object, old runtime.Object) (err error) {
		if old == nil {
			_, err = upstream.ValidateCreate(ctx, object.(T))
		} else {
			_, err = upstream.ValidateUpdate(ctx, old.(T), object.(T))
		}
		return err
	}}
	if defaulter, has := upstream.(admission.Defaulter[T]); has {
		w.setDefaults = func(ctx context.Context, object runtime.Object) error { return defaulter.Default(ctx, object.(T)) }
	}
	return w
}

// clusterAPIWebhooks has every feature gate on that would refuse a field, since we cannot know which the management cluster has.
func clusterAPIWebhooks(reader *Server) (map[schema.GroupKind]webhook, error) {
	controlPlane, config := kinds.KubeadmControlPlane.GroupKind(), kinds.KubeadmControlPlane.BootstrapConfig
	templateOf := func(kind schema.GroupKind) schema.GroupKind {
		return schema.GroupKind{Group: kind.Group, Kind: kind.Kind + clusterv1.TemplateSuffix}
	}
	webhooks := map[schema.GroupKind]webhook{
		graph.ClusterKind:                   {validate: reader.validateCluster},
		graph.ClassKind:                     webhookOf(&coreadmission.ClusterClass{Client: reader}),
		graph.HealthCheckKind:               webhookOf(&coreadmission.MachineHealthCheck{}),
		graph.MachineKind:                   webhookOf(&coreadmission.Machine{}),
		kinds.MachineDeployment.GroupKind(): webhookOf(&coreadmission.MachineDeployment{}),
		kinds.MachinePool.GroupKind():       webhookOf(&coreadmission.MachinePool{}),
		kinds.MachineSet.GroupKind():        webhookOf(&coreadmission.MachineSet{}),
		controlPlane:                        webhookOf(&controlplaneadmission.KubeadmControlPlane{}),
		templateOf(controlPlane):            webhookOf(&controlplaneadmission.KubeadmControlPlaneTemplate{}),
		config:                              webhookOf(&bootstrapadmission.KubeadmConfig{}),
		templateOf(config):                  webhookOf(&bootstrapadmission.KubeadmConfigTemplate{}),
	}
	// Only a manager can give a webhook its private decoder. This one is never started, and so makes no request.
	idle, err := manager.New(&rest.Config{}, manager.Options{Scheme: reader.scheme, Metrics: metricsserver.Options{BindAddress: "0"}})
	for _, w := range webhooks {
		if err == nil && w.setUp != nil {
			err = w.setUp(idle)
		}
	}
	return webhooks, errors.Join(err, feature.MutableGates.SetFromMap(map[string]bool{
		string(feature.ClusterTopology): true, string(feature.KubeadmBootstrapFormatIgnition): true,
		string(feature.MachineTaintPropagation): true, string(feature.RuntimeSDK): true,
	}))
}

// typed converts an object to the Go type that its webhook takes. It is nil for nil.
func (s *Server) typed(ctx context.Context, object *unstructured.Unstructured) (runtime.Object, error) {
	if object == nil {
		return nil, nil
	}
	kind := object.GroupVersionKind().GroupKind().WithVersion(clusterv1.GroupVersion.Version)
	typed, err := s.scheme.New(kind)
	if err != nil {
		return nil, err
	}
	return typed, copyInto(ctx, typed, kind, object)
}

// withDefaults runs Cluster API's defaulter. Old and schema may be nil.
func (s *Server) withDefaults(
	ctx context.Context, object, old *unstructured.Unstructured, schema *compiledSchema,
) (*unstructured.Unstructured, error) {
	kind := object.GroupVersionKind()
	setDefaults := s.webhooks[kind.GroupKind()].setDefaults
	if setDefaults == nil {
		return object, nil
	}
	typed, errTyped := s.typed(ctx, object)
	typedOld, errOld := s.typed(ctx, old)
	if err := errors.Join(errTyped, errOld); err != nil {
		return nil, denial("default", kind, err)
	}
	request := admissionv1.AdmissionRequest{Operation: admissionv1.Create, DryRun: new(true)}
	if old != nil {
		request.Operation = admissionv1.Update
		request.OldObject.Raw, _ = json.Marshal(typedOld) // Cluster API's own types always encode.
	}
	untyped := func() (*unstructured.Unstructured, error) {
		hub, _ := capi.Untyped(kind.GroupKind().WithVersion(clusterv1.GroupVersion.Version), typed) // As above.
		return convert.To(ctx, hub, kind.Version)
	}

	var before *unstructured.Unstructured
	if schema != nil {
		before, _ = untyped() // The second call reports any error.
	}
	if err := setDefaults(admission.NewContextWithRequest(ctx, admission.Request{AdmissionRequest: request}), typed); err != nil {
		return nil, denial("default", kind, err)
	}
	after, err := untyped()
	if before == nil || err != nil {
		return after, err
	}
	// The schema may be that of a newer Cluster API, with fields that our types lack.
	return capi.CarryOver(before, after, object)
}

// validate runs Cluster API's validator. Old may be nil.
func (s *Server) validate(ctx context.Context, object, old *unstructured.Unstructured) error {
	kind := object.GroupVersionKind()
	validate := s.webhooks[kind.GroupKind()].validate
	if validate == nil {
		return nil
	}
	if hasUnboundedNaming(object.Object["spec"], "") {
		_ = s.cannotTry("Cluster API's validation of " + capi.Title(object) + ", whose naming template may run without end")
		return nil
	}
	typed, errTyped := s.typed(ctx, object)
	typedOld, errOld := s.typed(ctx, old)
	if err := errors.Join(errTyped, errOld); err != nil {
		return denial("validation", kind, err)
	}
	return denial("validation", kind, validate(ctx, typed, typedOld))
}

// unbounded finds the actions with which a Go template can take any amount of time or memory.
var unbounded = regexp.MustCompile(`\{\{[^}]*\b(range|template|block|printf)\b`)

// hasUnboundedNaming searches the value of a field for a naming template, which Cluster API's validators run with no limit.
func hasUnboundedNaming(value any, name string) bool {
	members, _ := value.(map[string]any)
	items, _ := value.([]any)
	if source, _ := members["template"].(string); strings.Contains(strings.ToLower(name), "naming") {
		return unbounded.MatchString(source)
	}
	for name, member := range members {
		if hasUnboundedNaming(member, name) {
			return true
		}
	}
	return slices.ContainsFunc(items, func(item any) bool { return hasUnboundedNaming(item, "") })
}

// validateCluster leaves out what only a live cluster can tell: whether an earlier upgrade has ended, and a class that is elsewhere.
// The variables are left to the rendering, since their rules are programs.
func (s *Server) validateCluster(ctx context.Context, object, old runtime.Object) error {
	cluster := object.(*clusterv1.Cluster)
	if version := cluster.Spec.Topology.Version; cluster.Spec.Topology.IsDefined() && !strings.HasPrefix(version, "v") {
		cluster.Spec.Topology.Version = "v" + version // The defaulter would, and it does no more than that and the variables.
	}
	// With time left, the webhook would wait two seconds for a class that is not there.
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	_, errClass := s.find(graph.Key{GroupKind: graph.ClassKind, Namespace: cluster.GetClassKey().Namespace, Name: cluster.GetClassKey().Name})
	reader := client.Reader(s)
	if errClass != nil {
		reader = withEmptyClasses{s}
	}
	err := webhookOf(&coreadmission.Cluster{Client: reader}).validate(ctx, cluster, old)
	return capi.WithoutCauses(err, func(cause metav1.StatusCause) bool {
		// Which versions may be skipped is for the class to say.
		needsClass := strings.HasPrefix(cause.Field, string(graph.Topology)) && !strings.Contains(cause.Message, "version cannot be decreased")
		return errClass != nil && needsClass || strings.Contains(cause.Message, "version cannot be changed: ") ||
			strings.Contains(cause.Message, capi.ErrOffline.Error())
	})
}

// withEmptyClasses finds every ClusterClass, so that the Cluster's webhook goes on to what needs none.
type withEmptyClasses struct{ client.Reader }

func (r withEmptyClasses) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	if class, isClass := into.(*clusterv1.ClusterClass); isClass {
		class.Status.Conditions = []metav1.Condition{{Type: clusterv1.ClusterClassVariablesReadyCondition, Status: metav1.ConditionTrue}}
		return nil
	}
	return r.Reader.Get(ctx, key, into, options...)
}

// denial words an error of a webhook as the API server does. It is nil for nil.
func denial(stage string, kind schema.GroupVersionKind, err error) error {
	if err == nil {
		return nil
	}
	status := metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: err.Error()}
	if answer := apierrors.APIStatus(nil); errors.As(err, &answer) {
		status = answer.Status()
	}
	return webhookerrors.ToStatusErr(stage+"."+strings.ToLower(kind.GroupKind().String()), &status)
}
