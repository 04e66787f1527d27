package convergence

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/rules"
)

// problem is what holds up a Machine, and the others that it holds up too.
type problem struct {
	Root
	// state is what the Machines are doing, as in "starting".
	state    string
	machines []*clusterv1.Machine
	// secrets are those that a bootstrap config may be waiting for.
	secrets []string
}

// String names one Machine, counts the rest, and quotes the deepest object.
func (p problem) String() string {
	if len(p.machines) == 0 {
		return ""
	}
	statement := "Machine " + p.Machine + " is " + p.state
	if more := len(p.machines) - 1; more > 0 {
		statement = fmt.Sprintf("Machine %s and %d more are %s", p.Machine, more, p.state)
	}
	if p.Object.Kind != capi.Machine.Kind {
		statement += ": " + p.Object.Kind + " " + p.Object.Name
	}
	return explained(statement, p.Words)
}

var (
	// waitsForSecret has the words of kubeadm's bootstrap provider, which others have taken over.
	waitsForSecret = regexp.MustCompile(`(?i)from secrets?\b|secret not found|secrets? "[^"]+" not found`)
	// variesByMachine finds the times and the identifiers in which two reports of one cause differ.
	variesByMachine = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:]+Z|[0-9a-f]{8}[0-9a-f-]*`)
)

// problemsOf are those of the Machines that are not ready or are leaving, the one that most needs a look first.
func (c census) problemsOf(e Evidence) (all []problem) {
	for _, group := range []struct {
		state    string
		machines []*clusterv1.Machine
	}{{"not ready", c.unhealthy}, {"being deleted", c.leaving}, {"starting", c.starting}} {
		byCause := map[string]int{}
		for _, machine := range group.machines {
			p := rootProblemOf(machine, e)
			names := strings.NewReplacer(p.Object.Name, "", machine.Name, "", cmp.Or(machine.Status.NodeRef.Name, machine.Name), "")
			cause := p.Object.Kind + variesByMachine.ReplaceAllString(names.Replace(p.Words), "")
			if _, known := byCause[cause]; !known {
				p.state, byCause[cause] = group.state, len(all)
				all = append(all, p)
			}
			all[byCause[cause]].machines = append(all[byCause[cause]].machines, machine)
		}
	}
	slices.SortStableFunc(all, func(a, b problem) int { return rank(b.Obstacle != "") - rank(a.Obstacle != "") })
	return all
}

// rootProblemOf leads from a Machine to the deepest object that says what is wrong.
func rootProblemOf(machine *clusterv1.Machine, e Evidence) problem {
	message := func(conditionType string) (_ string, isTrue bool) {
		if condition := meta.FindStatusCondition(machine.Status.Conditions, conditionType); condition != nil {
			return condition.Message, condition.Status == metav1.ConditionTrue
		}
		return "", false
	}
	var p problem
	p.Machine, p.Object = machine.Name, capi.Ref{APIGroup: capi.Machine.Group, Kind: capi.Machine.Kind, Name: machine.Name}
	// Cluster API puts the gravest item first.
	summary, _ := message(clusterv1.MachineReadyCondition)
	p.Words, _, _ = strings.Cut(summary, "\n* ")
	if words, _ := message(clusterv1.MachineDeletingCondition); machine.DeletionTimestamp != nil {
		p.Words = cmp.Or(words, p.Words)
		if strings.Contains(words, "disruption budget") {
			p.Obstacle = DrainHeld
		}
		return p
	}
	//nolint:staticcheck // Providers still set it.
	if old := machine.Status.Deprecated; old != nil && old.V1Beta1 != nil && old.V1Beta1.FailureMessage != nil {
		p.Obstacle, p.Words = MachineFailed, *old.V1Beta1.FailureMessage
	}

	const bootstrap = clusterv1.MachineBootstrapConfigReadyCondition
	for _, part := range []struct {
		ref       capi.Ref
		condition string
	}{{machine.Spec.Bootstrap.ConfigRef, bootstrap}, {machine.Spec.InfrastructureRef, clusterv1.MachineInfrastructureReadyCondition}} {
		mirrored, ready := message(part.condition)
		said := reportOf(e.object(part.ref))
		switch words := cmp.Or(said.Words, mirrored); {
		case !part.ref.IsDefined(), ready && said.Obstacle != MachineFailed:
		case part.condition == bootstrap && waitsForSecret.MatchString(words):
			p.Object, p.Words = part.ref, words
			p.findSecrets(e.object(part.ref), e.ExistingSecrets)
			return p
		case said.Obstacle == MachineFailed, said.Words != "" && p.Obstacle == "":
			p.Object, p.Words, p.Obstacle = part.ref, said.Words, said.Obstacle
			return p
		}
	}
	return p
}

// findSecrets takes the names from the config, which may be nil. Once all of them exist, the config only has to try again.
func (p *problem) findSecrets(config *unstructured.Unstructured, existing []string) {
	named := rules.SecretNames(config)
	quoted := slices.DeleteFunc(slices.Clone(named), func(name string) bool {
		return !regexp.MustCompile(`[/" ]` + regexp.QuoteMeta(name) + `($|[":, ])`).MatchString(p.Words)
	})
	if len(quoted) > 0 {
		named = quoted
	}
	p.secrets = slices.DeleteFunc(slices.Clone(named), func(name string) bool { return slices.Contains(existing, name) })
	if len(named) == 0 || len(p.secrets) > 0 {
		p.Obstacle = SecretMissing
	}
}

// object returns one of Objects, or nil.
func (e Evidence) object(ref capi.Ref) *unstructured.Unstructured {
	if i := slices.IndexFunc(e.Objects, func(object *unstructured.Unstructured) bool { return capi.RefTo(object) == ref }); i >= 0 {
		return e.Objects[i]
	}
	return nil
}
