package convergence

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// reportOf is what a provider's object of either contract says is wrong with it: the Words and the Obstacle. The object may be nil.
func reportOf(object *unstructured.Unstructured) (said Root) {
	gravest := -1
	for _, status := range []kinds.Path{"status", "status.v1beta2", "status.deprecated.v1beta1"} {
		if message := graph.ValueAt[string](object, status.Child("failureMessage")); message != "" {
			return Root{Obstacle: MachineFailed, Words: message}
		}
		for _, condition := range graph.ItemsAt(object, status.Child("conditions")) {
			field := func(name kinds.Path) string { return capi.StringAt(condition, name) }
			reason, message := field("reason"), field("message")
			// Those such as Paused and Deleting are False when all is well.
			if field("status") != "False" || message == "" && (reason == "" || strings.HasPrefix(reason, "Not")) {
				continue
			}
			isError := field("severity") == "Error" || strings.Contains(reason, "Fail")
			// An error comes first, then one with words, then one that is no summary of the others.
			if gravity := rank(isError, message != "", field("type") != "Ready", field("severity") == "Warning"); gravity > gravest {
				gravest, said = gravity, Root{Words: cmp.Or(message, field("type")+" is False: "+reason)}
				if isError {
					said.Obstacle = ProviderError
				}
			}
		}
	}
	return said
}

// rank weighs each trait more than all that follow it.
func rank(traits ...bool) (sum int) {
	for _, has := range traits {
		sum *= 2
		if has {
			sum++
		}
	}
	return sum
}

// complaintOf is what one of Objects that belongs to no Machine says is wrong. It is zero if that says nothing.
func (e Evidence) complaintOf(ref capi.Ref) hindrance {
	said := reportOf(e.object(ref))
	if said.Words == "" {
		return hindrance{}
	}
	if said.Obstacle != "" {
		said.Obstacle = ProviderError
	}
	said.Object = ref
	return hindrance{said, explained(ref.Kind+" "+ref.Name, said.Words)}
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
