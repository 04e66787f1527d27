package status

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/text"
)

// stateOf adds the next step to a verdict on the object that short names.
func stateOf(reason convergence.Reason, cause, short string, m *members) State {
	machines := fmt.Sprintf("kubectl get machines -n %s -l cluster.x-k8s.io/cluster-name=%s", m.Namespace, m.Name)
	describe := fmt.Sprintf("kubectl describe -n %s %s", m.Namespace, short)
	if strings.HasPrefix(short, "cluster/") {
		machines = describe // Its own troubles are not about Machines.
	}
	next := map[convergence.Reason]string{
		convergence.Bootstrapping:      "wait; if it lasts: " + describe,
		convergence.Scaling:            "wait; if it lasts: " + machines,
		convergence.RollingOut:         "wait; if it lasts: " + machines,
		convergence.Degraded:           "find what failed: " + machines,
		convergence.Deleting:           "wait; if it lasts: " + describe,
		convergence.ControllerDown:     "look at Cluster API's pods: kubectl get pods -A -l cluster.x-k8s.io/provider",
		convergence.ClusterUnreachable: fmt.Sprintf("check the cluster's API server, its load balancer, and the Secret %s-kubeconfig", m.Name),
		convergence.Paused:             "when the pause is over, clear spec.paused or the annotation cluster.x-k8s.io/paused",
		convergence.StatusStale:        "look for errors about " + short + " in the log of Cluster API's manager",
	}[reason]
	return State{Status: reason.Status(), Reason: reason, Cause: text.Line(cause), Next: next}
}

// wayOut is the next step for an owner that is Blocked.
func wayOut(o Owner, admissible *metav1.Condition, m *members) string {
	next := "give it a version that goes with the control plane's"
	if convergence.LacksTemplate(admissible) {
		next = "create the template, or refer to one that exists"
	} else if admissible != nil && admissible.Status == metav1.ConditionFalse {
		next = "correct what is denied, or the rule that denies it"
	}
	if o.Revision > 1 {
		next += fmt.Sprintf("; to take back the last change: kubectl capiguard undo -n %s %s", m.Namespace, o.Short)
	}
	return next
}
