package controllers

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/internal/fleet"
)

func TestSumUp(t *testing.T) {
	judged := func(status metav1.ConditionStatus, reason, message string) metav1.Condition {
		return metav1.Condition{Type: "MachinesAdmissible", Status: status, Reason: reason, Message: message}
	}
	owner := func(kind, name string, admissible *metav1.Condition) *fleet.Owner {
		return &fleet.Owner{TypeMeta: metav1.TypeMeta{Kind: kind}, ObjectMeta: metav1.ObjectMeta{Name: name}, Admissible: admissible}
	}
	pool := func(name string, admissible metav1.Condition) *fleet.Owner {
		return owner("MachineDeployment", name, &admissible)
	}
	unjudged := func(name string) *fleet.Owner { return owner("MachineDeployment", name, nil) }
	deleting := func(owner *fleet.Owner) *fleet.Owner {
		owner.SetDeletionTimestamp(new(metav1.Now()))
		return owner
	}
	var (
		admitted     = judged("True", "Admitted", "")
		denied       = judged("False", "MachineDenied", "no")
		unchecked    = judged("Unknown", "Unchecked", "late")
		controlPlane = owner("KubeadmControlPlane", "cp", new(judged("False", "TemplateNotFound", "gone")))
	)
	const three = "* MachineDeployment a: no\n* MachineDeployment b: no\n* MachineDeployment c: no"

	for _, test := range []struct {
		name   string
		owners []*fleet.Owner
		want   metav1.Condition
	}{
		{"no owners give no status", nil, judged("", "", "")},
		{"all admitted is True", []*fleet.Owner{pool("a", admitted), pool("b", admitted)}, admitted},
		{"Unknown outranks True", []*fleet.Owner{pool("a", admitted), pool("b", unchecked)},
			judged("Unknown", "Unchecked", "* MachineDeployment b: late")},
		{"False outranks Unknown", []*fleet.Owner{pool("a", unchecked), pool("b", denied)},
			judged("False", "MachineDenied", "* MachineDeployment b: no")},
		{"bad news does not wait for other owners", []*fleet.Owner{unjudged("a"), pool("b", denied)},
			judged("False", "MachineDenied", "* MachineDeployment b: no")},
		{
			"the first owner gives the reason", []*fleet.Owner{controlPlane, pool("a", denied)},
			judged("False", "TemplateNotFound", "* KubeadmControlPlane cp: gone\n* MachineDeployment a: no"),
		},
		{"three owners are named", []*fleet.Owner{pool("a", denied), pool("b", denied), pool("c", denied)},
			judged("False", "MachineDenied", three)},
		{
			"more are counted", []*fleet.Owner{pool("a", denied), pool("b", denied), pool("c", denied), pool("d", denied), pool("e", denied)},
			judged("False", "MachineDenied", three+"\n* and 2 more"),
		},
		{"deleting owners do not count", []*fleet.Owner{pool("a", admitted), deleting(pool("b", denied)), deleting(unjudged("c"))}, admitted},
	} {
		t.Run(test.name, func(t *testing.T) {
			sum, complete := sumUp(test.owners)
			assert.Equal(t, test.want, sum)
			assert.True(t, complete)
		})
	}
	t.Run("good news waits for an owner that is yet to be judged", func(t *testing.T) {
		_, complete := sumUp([]*fleet.Owner{pool("a", admitted), unjudged("b")})
		assert.False(t, complete)
	})
	t.Run("and for one that has changed since it was admitted", func(t *testing.T) {
		changed := pool("a", admitted)
		changed.Generation++
		_, complete := sumUp([]*fleet.Owner{changed})
		assert.False(t, complete)
	})
}
