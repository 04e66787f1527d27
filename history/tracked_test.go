package history_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/history"
)

func TestATrackedFieldMakesARevisionThatCanBeRebuilt(t *testing.T) {
	for _, test := range []struct {
		name        string
		owner       owner
		path, value string
		want        history.Effect
	}{
		{"a deployment's version rolls", md(), mdVersion, `"v1.35.0"`, history.Rollout},
		{"a deployment's bootstrap template rolls", md(), "spec.template.spec.bootstrap.configRef.name", `"b"`, history.Rollout},
		{"a deployment's bootstrap Secret rolls", md(), "spec.template.spec.bootstrap.dataSecretName", `"b"`, history.Rollout},
		{"a deployment's infrastructure rolls", md(), "spec.template.spec.infrastructureRef.name", `"b"`, history.Rollout},
		{"a deployment's failure domain rolls", md(), "spec.template.spec.failureDomain", `"eu-west-1a"`, history.Rollout},
		{"a deployment's labels change in place", md(), tierLabel, `"batch"`, history.InPlace},
		{"a deployment's Machine annotations change in place", md(), "spec.template.metadata.annotations.team", `"a"`, history.InPlace},
		{"a deployment's taints change in place", md(), "spec.template.spec.taints", `[{"effect":"NoSchedule","key":"gpu"}]`, history.InPlace},
		{"a deployment's drain timeout changes in place", md(), "spec.template.spec.deletion.nodeDrainTimeoutSeconds", `0`, history.InPlace},
		{"a deployment's minReadySeconds changes in place", md(), "spec.template.spec.minReadySeconds", `30`, history.InPlace},
		{"a deployment's naming changes in place", md(), "spec.machineNaming.template", `"w-{{ .random }}"`, history.InPlace},
		{"a deployment's deletion order changes in place", md(), "spec.deletion.order", `"Oldest"`, history.InPlace},
		{"a deployment's remediation changes in place", md(), "spec.remediation.maxInFlight", `"20%"`, history.InPlace},
		{"a deployment's strategy changes in place", md(), "spec.rollout.strategy.type", `"OnDelete"`, history.InPlace},
		{"a field that our types lack is tracked", md(), "spec.template.spec.future.id", `9007199254740993`, history.InPlace},
		{"a field that only starts like one that rolls does not", md(), mdVersion + "Policy", `"strict"`, history.InPlace},

		{"a control plane's version rolls", kcp(), "spec.version", `"v1.35.0"`, history.Rollout},
		{"a control plane's infrastructure rolls", kcp(), "spec.machineTemplate.spec.infrastructureRef.name", `"b"`, history.Rollout},
		{"a control plane's labels change in place", kcp(), "spec.machineTemplate.metadata.labels.team", `"a"`, history.InPlace},
		{"a control plane's drain timeout changes in place", kcp(), "spec.machineTemplate.spec.deletion.nodeDrainTimeoutSeconds", `60`,
			history.InPlace},
		{"a control plane's naming changes in place", kcp(), "spec.machineNaming.template", `"cp-{{ .random }}"`, history.InPlace},
		{"a control plane's remediation changes in place", kcp(), "spec.remediation.maxRetry", `3`, history.InPlace},
		{"a control plane's strategy changes in place", kcp(), "spec.rollout.strategy.rollingUpdate.maxSurge", `0`, history.InPlace},
		{"a control plane's rollout.before changes in place", kcp(), "spec.rollout.before.certificatesExpiryDays", `21`, history.InPlace},
	} {
		t.Run(test.name, func(t *testing.T) {
			first := create(t, test.owner)
			second, result := admit(t, first, first.set(test.path, test.value))

			require.Equal(t, []int64{2}, numbers(result.Added))
			assert.Equal(t, "2", second.counter())
			assert.Equal(t, test.want, result.Added[0].Effect)
			assert.Empty(t, result.Added[0].AlsoChanged)
			assert.Equal(t, test.value, at(t, second, 2).json(test.path))
			assert.Equal(t, string(read(t, first).Current), string(at(t, second, 1)))

			_, back := admit(t, second, test.owner)
			require.Equal(t, []int64{3}, numbers(back.Added))
			assert.Equal(t, test.want, back.Added[0].Effect)
		})
	}
}

func TestAnyOtherWriteLeavesTheAnnotationsAlone(t *testing.T) {
	const minReady = "spec.template.spec.minReadySeconds"
	for _, test := range []struct {
		name        string
		owner       owner
		path, value string
	}{
		{"a deployment is scaled", md(), "spec.replicas", `5`},
		{"a deployment is paused", md(), "spec.paused", `true`},
		{"a deployment's own labels change", md(), "metadata.labels.team", `"a"`},
		{"a finalizer is added", md(), "metadata.finalizers", `["example.com/hold"]`},
		{"the status changes", md(), "status.replicas", `2`},
		{"an unknown field changes outside the tracked ones", md(), "spec.future", `{"a":1}`},
		{"a control plane is scaled", kcp(), "spec.replicas", `5`},
		{"minReadySeconds goes from unset to 0", md(), minReady, `0`},
		{"minReadySeconds goes from 0 to unset", md().set(minReady, `0`), minReady, `null`},
		{"a typed client adds empty metadata", kcp(), "spec.machineTemplate.metadata", `{"labels":{}}`},
	} {
		t.Run(test.name, func(t *testing.T) {
			first := create(t, test.owner)
			second, result := admit(t, first, first.set(test.path, test.value), by("ben"))
			assert.Zero(t, result)
			assert.Equal(t, []int64{1}, numbers(read(t, second).Revisions))
		})
	}
}

func TestPriorHoldsJustTheFieldsThatChanged(t *testing.T) {
	first := create(t, md())
	second := update(t, first, first.tier("batch").set("spec.template.spec.failureDomain", `"a"`))

	entry := read(t, second).Revisions[0]
	assert.JSONEq(t, `{"spec":{"template":{"metadata":{"labels":{"tier":"web"}},"spec":{"failureDomain":null}}}}`, string(entry.Prior))
	assert.Equal(t, history.Rollout, entry.Effect, "one field that rolls is enough")
}

func TestRolloutAfterIsNamedButNotKept(t *testing.T) {
	for kind, object := range map[string]owner{"deployment": md(), "control plane": kcp()} {
		for _, test := range []struct {
			name, from, to string
			want           history.Effect
		}{
			{"setting it rolls a ", `null`, `"2027-01-01T00:00:00Z"`, history.Rollout},
			{"moving it rolls a ", `"2027-01-01T00:00:00Z"`, `"2027-02-01T00:00:00Z"`, history.Rollout},
			{"clearing it does not roll a ", `"2027-01-01T00:00:00Z"`, `null`, history.InPlace},
		} {
			t.Run(test.name+kind, func(t *testing.T) {
				first := create(t, object.set("spec.rollout.after", test.from))
				second, result := admit(t, first, first.set("spec.rollout.after", test.to))

				assert.Equal(t, []history.Entry{{
					Revision: 2, Time: morning, User: "ana", Manager: "kubectl-edit",
					Effect: test.want, AlsoChanged: []string{"spec.rollout.after"},
				}}, result.Added)
				assert.Nil(t, at(t, second, 1).get("spec.rollout"))
				assert.Nil(t, at(t, second, 2).get("spec.rollout"))
			})
		}
	}
}

func TestARevisionIsRebuiltAsItWasSpeltThen(t *testing.T) {
	const minReady = "spec.template.spec.minReadySeconds"
	o := create(t, md())
	o = update(t, o, o.set(minReady, `0`))
	o = update(t, o, o.tier("batch"))

	assert.Nil(t, at(t, o, 1).get(minReady))
	assert.Equal(t, "0", at(t, o, 2).json(minReady))
}
