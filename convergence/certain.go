package convergence

import (
	"cmp"
	"regexp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/text"
)

const (
	// secretPatience is how long a bootstrap config waits for a Secret before that counts as Blocked: some are made by controllers.
	secretPatience = 30 * time.Second
	// quotaPatience covers the moment between one step of a rollout and the deletion that is its next.
	quotaPatience = 10 * time.Second
)

// stuck finds what will certainly not end by itself, though every clone is admissible.
func (o *owner) stuck(since time.Time) hindrance {
	for _, p := range o.problems {
		// A rollout or a scale-down may delete the very Machine.
		needed := slices.DeleteFunc(slices.Clone(p.machines), func(m *clusterv1.Machine) bool { return slices.Contains(o.outdated, m) })
		if len(needed) == 0 || int32(len(o.current)) > o.Desired {
			continue
		}
		// A bootstrap config waits for the cluster before it looks for a Secret.
		waited := o.Now.Sub(latest(needed[0].CreationTimestamp.Time, clusterProgress(o.Cluster)))
		switch {
		case p.Obstacle == SecretMissing && waited >= secretPatience:
			return hindrance{p.Root, p.secretClause() + p.String()}
		case p.Obstacle == MachineFailed && o.HealthChecksRead && slices.ContainsFunc(needed, o.escapesRemediation):
			return hindrance{p.Root, withWaitingFor(p.String(), cmp.Or(o.remediation.Words, "no MachineHealthCheck will replace it"))}
		}
	}
	if quota := FullQuota(o.Admissible); quota != "" && o.needsMachine() && !o.RoomMayFree && o.Now.Sub(since) >= quotaPatience {
		root := Root{Obstacle: QuotaFull, Object: capi.Ref{Kind: capi.Quota.Kind, Name: quota}}
		return hindrance{root, "the ResourceQuota " + quota + " has no room for another machine, and none is being deleted"}
	}
	return hindrance{}
}

func (p problem) secretClause() string {
	switch len(p.secrets) {
	case 0:
		return "a Secret is missing: "
	case 1:
		return "Secret " + p.secrets[0] + " is missing: "
	default:
		return "one of the Secrets " + text.Few(p.secrets, 5) + " is missing: "
	}
}

var fullQuota = regexp.MustCompile(`the ResourceQuota (\S+) has no room`)

// FullQuota names the ResourceQuota that a MachinesAdmissible condition says has no room, or is "". The condition may be nil.
func FullQuota(admissible *metav1.Condition) string {
	if admissible == nil || admissible.Status != metav1.ConditionUnknown {
		return ""
	}
	if match := fullQuota.FindStringSubmatch(admissible.Message); match != nil {
		return match[1]
	}
	return ""
}

// RoomMayFree reports whether any of a namespace's Machines is on its way out, or may soon be.
func RoomMayFree(machines []clusterv1.Machine) bool {
	replacing, starting := sets.New[string](), sets.New[string]()
	for _, machine := range machines {
		conditions := machine.Status.Conditions
		if machine.DeletionTimestamp != nil || meta.IsStatusConditionFalse(conditions, clusterv1.MachineOwnerRemediatedCondition) {
			return true
		}
		owner := ownerOf(&machine)
		if meta.IsStatusConditionFalse(conditions, clusterv1.MachineUpToDateCondition) {
			replacing.Insert(owner)
		} else if !meta.IsStatusConditionTrue(conditions, clusterv1.MachineAvailableCondition) {
			starting.Insert(owner)
		}
	}
	// Once a new Machine of a rollout is available, an old one goes.
	return replacing.Intersection(starting).Len() > 0
}

// ownerOf is equal for the Machines of one owner in a namespace, such as those of a MachineDeployment's old and new sets.
func ownerOf(machine *clusterv1.Machine) string {
	for _, kind := range kinds.All() {
		if name := machine.Labels[kind.MachineLabel]; name != "" && kind.PartOf == nil {
			return kind.MachineLabel + "=" + name
		}
	}
	controller := ptr.Deref(metav1.GetControllerOfNoCopy(machine), metav1.OwnerReference{})
	return controller.Kind + "/" + controller.Name
}

func selects(check clusterv1.MachineHealthCheck, machine *clusterv1.Machine) bool {
	selector, err := metav1.LabelSelectorAsSelector(&check.Spec.Selector)
	return err == nil && selector.Matches(labels.Set(machine.Labels))
}

func hasStopped(check clusterv1.MachineHealthCheck) bool {
	return meta.IsStatusConditionFalse(check.Status.Conditions, clusterv1.MachineHealthCheckRemediationAllowedCondition)
}

func (e Evidence) escapesRemediation(machine *clusterv1.Machine) bool {
	remediates := func(check clusterv1.MachineHealthCheck) bool { return selects(check, machine) && !hasStopped(check) }
	return !slices.ContainsFunc(e.HealthChecks, remediates)
}

// stoppedRemediation finds a health check that would replace one of the Machines that are not ready, and does not.
func (c census) stoppedRemediation(checks []clusterv1.MachineHealthCheck) Root {
	for _, check := range checks {
		isSelected := func(m *clusterv1.Machine) bool { return selects(check, m) }
		if hasStopped(check) && slices.ContainsFunc(slices.Concat(c.unhealthy, c.starting), isSelected) {
			why := meta.FindStatusCondition(check.Status.Conditions, clusterv1.MachineHealthCheckRemediationAllowedCondition).Message
			return Root{
				Obstacle: RemediationStopped, Object: capi.Ref{APIGroup: capi.HealthCheck.Group, Kind: capi.HealthCheck.Kind, Name: check.Name},
				Words: explained("MachineHealthCheck "+check.Name+" has stopped remediation", why),
			}
		}
	}
	return Root{}
}
