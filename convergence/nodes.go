package convergence

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/text"
)

// nodePatience is how long a running machine may take to join if no health check says. It is a health check's default.
const nodePatience = 10 * time.Minute

// startupCheck is a MachineHealthCheck that replaces a Machine whose Node does not come.
type startupCheck struct {
	name    string
	timeout time.Duration
	stopped bool
}

// withMissingNodes amends the verdict on an owner that seems to be on its way, if its Machines never get a Node.
func (o *owner) withMissingNodes(v Verdict) Verdict {
	if !slices.Contains([]Reason{Bootstrapping, RollingOut, Scaling, Degraded}, v.Reason) {
		return v
	}
	nodeless := slices.DeleteFunc(slices.Clone(o.current), func(m *clusterv1.Machine) bool { return hasNode(m) || isReady(m) })
	check := o.startupCheckOf(nodeless)
	root := Root{Obstacle: NoNode}
	if check.name != "" {
		root.Object = capi.Ref{APIGroup: capi.HealthCheck.Group, Kind: capi.HealthCheck.Kind, Name: check.name}
	}
	overdue := slices.IndexFunc(nodeless, func(m *clusterv1.Machine) bool { return o.isOverdue(m, check) })
	first := o.firstReplaced(nodeless, check)
	cause := "its Machines never got a Node"
	switch {
	case !first.IsZero():
	case overdue >= 0:
		root.Machine, first = nodeless[overdue].Name, nodeless[overdue].CreationTimestamp.Time
		root.Object = cmp.Or(root.Object, capi.Ref{APIGroup: capi.Machine.Group, Kind: capi.Machine.Kind, Name: root.Machine})
		cause = "Machine " + root.Machine + " never got a Node"
	default:
		return v
	}
	if check.name != "" && !check.stopped {
		cause += fmt.Sprintf(", and MachineHealthCheck %s keeps replacing such Machines (nodeStartupTimeoutSeconds: %.0f)",
			check.name, check.timeout.Seconds())
	}

	// To replace one Machine that has no Node with another is no progress.
	v.Since = latest(first, clusterProgress(o.Cluster))
	for _, m := range o.Machines {
		if hasNode(&m) {
			v.Since = latest(v.Since, machineProgress(&m))
		}
	}
	// A provider's error or a missing Secret tells why there is no Node. That remediation has stopped only follows from it.
	if v.Root.Obstacle == "" || v.Root.Obstacle == RemediationStopped {
		v.Root = root
	}
	return v.because(v.Reason, withWaitingFor(cause, o.withoutStarting(v.Cause)))
}

func hasNode(machine *clusterv1.Machine) bool { return machine.Status.NodeRef.IsDefined() }

// withoutStarting rewords a cause so that it does not call a Machine with no Node "starting".
func (o *owner) withoutStarting(cause string) string {
	p := o.slowest()
	if p.state != "starting" || hasNode(p.machines[0]) {
		return cause
	}
	before := text.Line(p.String())
	p.state = "without a Node"
	return strings.Replace(cause, before, p.String(), 1)
}

// startupCheckOf is the health check that is the first to give up on one of some Machines, or on the owner's next. It is zero if none does.
func (o *owner) startupCheckOf(nodeless []*clusterv1.Machine) (first startupCheck) {
	if len(nodeless) == 0 {
		nodeless = []*clusterv1.Machine{o.nextMachine()}
	}
	for _, check := range o.HealthChecks {
		// Cluster API's webhook fills in the default, and 0 turns the timeout off.
		timeout := time.Duration(ptr.Deref(check.Spec.Checks.NodeStartupTimeoutSeconds, 0)) * time.Second
		isSelected := func(m *clusterv1.Machine) bool { return selects(check, m) }
		if timeout > 0 && (first.name == "" || timeout < first.timeout) && slices.ContainsFunc(nodeless, isSelected) {
			first = startupCheck{check.Name, timeout, hasStopped(check)}
		}
	}
	return first
}

// nextMachine has the labels by which a health check would select the owner's next Machine.
func (o *owner) nextMachine() *clusterv1.Machine {
	kind, next := graph.OwnerKind(o.Unstructured), &clusterv1.Machine{}
	labels, _, _ := unstructured.NestedStringMap(o.Object, kind.MachineTemplate.Child("metadata.labels").Names()...)
	next.Labels = map[string]string{kind.MachineLabel: o.GetName()}
	maps.Copy(next.Labels, labels)
	if o.Cluster != nil {
		next.Labels[clusterv1.ClusterNameLabel] = o.Cluster.Name
	}
	if kind.Role == kinds.ControlPlane {
		next.Labels[clusterv1.MachineControlPlaneLabel] = ""
	}
	return next
}

// isOverdue reports whether a Machine that has no Node is more than slow.
func (o *owner) isOverdue(machine *clusterv1.Machine, check startupCheck) bool {
	health := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineHealthCheckSucceededCondition)
	if health != nil && health.Reason == clusterv1.MachineHealthCheckNodeStartupTimeoutReason {
		return true
	}
	running := trueSince(machine.Status.Conditions, clusterv1.MachineInfrastructureReadyCondition)
	configured := trueSince(machine.Status.Conditions, clusterv1.MachineBootstrapConfigReadyCondition)
	if running.IsZero() || configured.IsZero() || machine.DeletionTimestamp != nil {
		return false
	}
	return o.Now.Sub(latest(running, configured, clusterProgress(o.Cluster))) >= max(nodePatience, check.timeout)
}
