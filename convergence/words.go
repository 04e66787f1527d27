package convergence

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// report is what an object says is wrong with it.
type report struct {
	words string
	// failed is for a failure that is final, and retrying for an error that is tried again.
	failed, retrying bool
}

// condition has the fields of both contracts' conditions.
type condition struct {
	Type     string `json:"type"`
	Status   string `json:"status"`
	Severity string `json:"severity"`
	Reason   string `json:"reason"`
	Message  string `json:"message"`
}

// reportOf reads a provider's object of either contract. It takes nil.
func reportOf(object *unstructured.Unstructured) report {
	if object == nil {
		return report{}
	}
	var conditions []condition
	for _, status := range []kinds.Path{"status", "status.v1beta2", "status.deprecated.v1beta1"} {
		if message := capi.StringAt(object, status.Child("failureMessage")); message != "" {
			return report{words: message, failed: true}
		}
		var found struct {
			Conditions []condition `json:"conditions"`
		}
		fields, _ := status.In(object.Object).(map[string]any)
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &found) // A provider that has them in another shape says nothing.
		conditions = append(conditions, found.Conditions...)
	}
	conditions = slices.DeleteFunc(conditions, func(c condition) bool {
		// Those such as Paused and Deleting are False when all is well.
		return c.Status != string(metav1.ConditionFalse) || c.Message+c.Reason == "" || strings.HasPrefix(c.Reason, "Not") && c.Message == ""
	})
	if len(conditions) == 0 {
		return report{}
	}
	gravest := slices.MaxFunc(conditions, func(a, b condition) int { return cmp.Compare(a.gravity(), b.gravity()) })
	return report{words: cmp.Or(gravest.Message, gravest.Type+" is False: "+gravest.Reason), retrying: gravest.isError()}
}

func (c condition) isError() bool { return c.Severity == "Error" || strings.Contains(c.Reason, "Fail") }

// gravity prefers an error, then one with words, then one that is no summary of the others.
func (c condition) gravity() (gravity int) {
	for _, counts := range []bool{c.isError(), c.Message != "", c.Type != clusterv1.ReadyCondition, c.Severity == "Warning"} {
		if gravity *= 2; counts {
			gravity++
		}
	}
	return gravity
}

// explained continues a statement with a message of Cluster API's, whose nested lists become one line.
func explained(statement, message string) string {
	separator := ": "
	for line := range strings.Lines(message) {
		if line = strings.TrimPrefix(strings.TrimSpace(line), "* "); line == "" {
			continue
		}
		statement += separator + line
		if separator = "; "; strings.HasSuffix(line, ":") {
			separator = " "
		}
	}
	return statement
}

// withWaitingFor adds what a change is waiting for, if anything.
func withWaitingFor(change, waitingFor string) string {
	return strings.TrimSuffix(change+"; "+waitingFor, "; ")
}
