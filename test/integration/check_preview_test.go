package integration

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/test/lab"
)

// trial previews changes to an owner, applies them, and watches its real controller.
type trial struct {
	s     *sandbox
	owner id
	// file is what was last applied, less any rollout.
	file     manifests
	machines []string
}

// trialOn applies a file, and waits for its owner's Machines. The test must keep
// a rollout at its start, so that it can be taken back.
func (s *sandbox) trialOn(owner id, file manifests, machines int) *trial {
	tr := &trial{s: s, owner: owner, file: file.only(owner)}
	s.kubectl(file.templatesFirst(), "apply").exits(0)
	tr.await(machines)
	return tr
}

func (tr *trial) await(machines int) {
	tr.s.t.Helper()
	tr.s.eventually(fmt.Sprint("the number of Machines is ", machines), func(c *assert.CollectT) {
		tr.machines = nil
		for _, machine := range tr.s.list(capi.Machine) {
			tr.machines = append(tr.machines, machine.GetName())
		}
		assert.Len(c, tr.machines, machines)
	})
}

// try requires the preview to be want, and the controller to agree. Every Machine must then hold shows.
func (tr *trial) try(file manifests, want report.Change, shows ...string) {
	s := tr.s
	s.t.Helper()
	got := s.check(file, "-o", "json").exits(0).reportOn(tr.owner).Change
	require.NotNil(s.t, got)
	got.Counts, got.Range, got.Values = report.Counts{}, nil, nil // The tests of the plan have those.
	slices.Sort(got.Fields)
	slices.Sort(want.Fields)
	assert.Equal(s.t, want, *got)
	tr.apply(file, ptr.Deref(want.Machines, 0), shows...)
}

func (tr *trial) apply(file manifests, outOfDate int, shows ...string) {
	s := tr.s
	s.t.Helper()
	s.kubectl(file, "apply").exits(0)
	s.eventually(fmt.Sprintf("%d Machines are out of date after\n%s", outOfDate, file), func(c *assert.CollectT) {
		owner := must(s.find(tr.owner))
		seen := meta.FindStatusCondition(capi.Conditions(owner), clusterv1.MachinesUpToDateCondition)
		require.NotNil(c, seen)
		require.Equal(c, owner.GetGeneration(), seen.ObservedGeneration)
		var names []string
		stale := 0
		for _, machine := range s.list(capi.Machine) {
			names = append(names, machine.GetName())
			for _, words := range shows {
				assert.Contains(c, string(must(machine.MarshalJSON())), words)
			}
			upToDate := meta.IsStatusConditionTrue(capi.Conditions(&machine), clusterv1.MachineUpToDateCondition)
			if !upToDate {
				stale++
			}
			// Another controller writes a worker's condition, which may lag. Its MachineSet's revision does not.
			if set := machine.GetLabels()[clusterv1.MachineSetNameLabel]; set != "" {
				revision := must(s.find(id{capi.MachineSet, set})).GetAnnotations()[clusterv1.RevisionAnnotation]
				assert.Equal(c, upToDate, revision == owner.GetAnnotations()[clusterv1.RevisionAnnotation])
			}
		}
		assert.Equal(c, tr.machines, names)
		assert.Equal(c, outOfDate, stale)
	})
}

// tweak is a patch to one field, and what then shows on each Machine.
type tweak struct{ field, patch, shows string }

// inPlace makes all its changes in one write: any that was not in place would show as a rollout.
func (tr *trial) inPlace(tweaks ...tweak) {
	tr.s.t.Helper()
	want := report.Change{Effect: "InPlace"}
	var shows []string
	for _, t := range tweaks {
		tr.file, want.Fields, shows = tr.file.with(tr.owner, t.patch), append(want.Fields, t.field), append(shows, t.shows)
	}
	tr.try(tr.file, want, shows...)
}

func (tr *trial) rolls(machines int, field, patch string) {
	tr.s.t.Helper()
	tr.try(tr.file.with(tr.owner, patch), rolloutOf(machines, field))
	tr.apply(tr.file, 0)
}

// rollsAndStops also previews the way back, which leaves the Machines alone.
func (tr *trial) rollsAndStops(machines int, field, patch string) {
	tr.s.t.Helper()
	tr.try(tr.file.with(tr.owner, patch), rolloutOf(machines, field))
	tr.try(tr.file, rolloutOf(0, field))
}

func rolloutOf(machines int, field string) report.Change {
	return report.Change{Effect: "Rollout", Fields: []string{field}, Machines: &machines}
}

// handedDown are the fields that both kinds of owner give their Machines.
func handedDown(template string) []tweak {
	tweaks := []tweak{
		{"metadata.labels[team]", `{metadata: {labels: {team: shop}}}`, `"team":"shop"`},
		{"metadata.annotations[note]", `{metadata: {annotations: {note: hello}}}`, `"note":"hello"`},
		{"spec.taints", `{spec: {taints: [{key: dedicated, effect: NoSchedule, propagation: Always}]}}`, `"key":"dedicated"`},
		{"spec.readinessGates", `{spec: {readinessGates: [{conditionType: NodeHealthy}]}}`, `"conditionType":"NodeHealthy"`},
		{"spec.deletion.nodeDrainTimeoutSeconds", `{spec: {deletion: {nodeDrainTimeoutSeconds: 77}}}`, `"nodeDrainTimeoutSeconds":77`},
	}
	for i, t := range tweaks {
		tweaks[i].field, tweaks[i].patch = "spec."+template+"."+t.field, "spec: {"+template+": "+t.patch+"}"
	}
	return tweaks
}

func rolloutAfterNow() string {
	return fmt.Sprintf(`spec: {rollout: {after: %q}}`, time.Now().UTC().Format(time.RFC3339))
}

func TestThePreviewOfAMachineDeploymentIsWhatItsControllerThenDoes(t *testing.T) {
	long(t)
	s := parallel(t)
	file := append(shop().without(kcp).with(cluster, `spec: {controlPlaneRef: null}`).with(md, eagerMD), copyOf(mdTemplate, "b"),
		copyOf(configTemplate, "b"))
	tr := s.trialOn(md, file, 2)

	tr.try(tr.file, report.Change{Effect: "None"})
	tr.inPlace(append(handedDown("template"),
		tweak{field: "spec.template.spec.minReadySeconds", patch: `spec: {template: {spec: {minReadySeconds: 9}}}`, shows: `"minReadySeconds":9`},
		tweak{field: "spec.machineNaming.template", patch: `spec: {machineNaming: {template: "w-{{ .random }}"}}`},
		tweak{field: "spec.deletion.order", patch: `spec: {deletion: {order: Oldest}}`},
		tweak{field: "spec.remediation.maxInFlight", patch: `spec: {remediation: {maxInFlight: 1}}`},
		tweak{field: "spec.rollout.strategy.type", patch: `spec: {rollout: {strategy: {type: OnDelete}}}`}, // This holds the rollouts below.
	)...)
	tr.rolls(2, "spec.template.spec.version", `spec: {template: {spec: {version: v1.34.4}}}`)
	tr.rolls(2, "spec.template.spec.bootstrap.configRef.name", `spec: {template: {spec: {bootstrap: {configRef: {name: b}}}}}`)
	tr.rolls(2, "spec.template.spec.failureDomain", `spec: {template: {spec: {failureDomain: zone-a}}}`)
	tr.rollsAndStops(2, "spec.template.spec.infrastructureRef.name", pointMD("b"))
	tr.try(tr.file.with(md, rolloutAfterNow()), rolloutOf(2, "spec.rollout.after"))
}

const (
	kubeadmField = "spec.kubeadmConfigSpec"
	initOnly     = `spec: {kubeadmConfigSpec: {initConfiguration: {skipPhases: [preflight]}}}`
	joinOnly     = `spec: {kubeadmConfigSpec: {joinConfiguration: {skipPhases: [preflight]}}}`
)

// Its first Machine never boots, so the controller neither adds nor removes one.
func TestThePreviewOfAControlPlaneIsWhatItsControllerThenDoes(t *testing.T) {
	long(t)
	s := parallel(t)
	// Cluster API ignores initConfiguration for as long as the first Machine would pass for a joined one.
	file := shop().without(md, mdTemplate, configTemplate).with(kcp,
		`spec: {kubeadmConfigSpec: {initConfiguration: {skipPhases: [addon/kube-proxy]}, joinConfiguration: {skipPhases: [kubelet-start]}}}`)
	tr := s.trialOn(kcp, append(file, copyOf(kcpTemplate, "b")), 1)
	s.edit(id{capi.Machine, tr.machines[0]},
		annotated(clusterv1.MachineCertificatesExpiryDateAnnotation, time.Now().AddDate(0, 0, 100).Format(time.RFC3339))).allowed()

	const expiry = "spec.rollout.before.certificatesExpiryDays"
	tr.try(tr.file, report.Change{Effect: "None"}, `"certificatesExpiryDate"`)
	tr.inPlace(append(handedDown("machineTemplate"),
		tweak{field: "spec.machineNaming.template", patch: `spec: {machineNaming: {template: "c-{{ .random }}"}}`},
		tweak{field: "spec.remediation.maxRetry", patch: `spec: {remediation: {maxRetry: 2}}`},
		tweak{field: expiry, patch: `spec: {rollout: {before: {certificatesExpiryDays: 7}}}`},
		tweak{field: kubeadmField, patch: `spec: {kubeadmConfigSpec: {format: cloud-config}}`},
	)...)
	tr.rolls(1, expiry, `spec: {rollout: {before: {certificatesExpiryDays: 200}}}`)
	tr.rollsAndStops(1, "spec.machineTemplate.spec.infrastructureRef.name", pointKCP("b"))
	tr.rollsAndStops(1, kubeadmField, `spec: {kubeadmConfigSpec: {preKubeadmCommands: [a]}}`)
	tr.rolls(1, kubeadmField, initOnly)
	tr.rolls(0, kubeadmField, joinOnly)
	tr.rolls(1, "spec.rollout.after", rolloutAfterNow())
	tr.rolls(1, "spec.version", `spec: {version: v1.34.4}`)
	tr.inPlace(tweak{field: "spec.rollout.strategy.rollingUpdate.maxSurge",
		patch: `spec: {rollout: {strategy: {rollingUpdate: {maxSurge: 0}}}}`})
}

func TestThePreviewKnowsWhatRollsAMachineThatJoinedItsControlPlane(t *testing.T) {
	long(t)
	s := parallel(t)
	tr := s.trialOn(kcp, living().without(md, mdTemplate, configTemplate).with(kcp, `spec: {replicas: 1}`), 1)
	first := id{capi.Machine, tr.machines[0]}
	tr.file = tr.file.with(kcp, `spec: {replicas: 2}`)
	s.kubectl(tr.file, "apply").exits(0)
	tr.await(2)
	s.policy("awsmachines", "request.userInfo.username != '"+lab.CAPIUser+"'", "no more Machines")
	s.remove(first)
	tr.await(1)

	tr.inPlace(tweak{field: kubeadmField, patch: initOnly})
	tr.try(tr.file.with(kcp, joinOnly), rolloutOf(1, kubeadmField))
}

func TestThePreviewFollowsHowTheOwnerWasApplied(t *testing.T) {
	t.Parallel()
	timed := `spec: {template: {spec: {minReadySeconds: 9}}}`
	for name, test := range map[string]struct {
		md      *unstructured.Unstructured
		command []string
		want    string
	}{
		"a client-side apply removes what the file drops": {
			shop().get(md), []string{"apply"}, "changes in place: spec.template.spec.minReadySeconds",
		},
		"so does a server-side one": {
			shop().get(md), []string{"apply", "--server-side"}, "changes in place: spec.template.spec.minReadySeconds",
		},
		"and one in v1beta1": {
			oldStyleMD(), []string{"apply", "--server-side"}, "changes in place: spec.template.spec.minReadySeconds",
		},
		"what was only created stays": {shop().get(md), []string{"create"}, "no change to its machines"},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			s.given(workersInCluster().without(md))
			first := patched(test.md, timed)
			if test.md.GetAPIVersion() != md.kind.GroupVersion().String() {
				first = patched(test.md, `spec: {minReadySeconds: 9}`)
			}
			s.kubectl(manifests{first}, test.command...).exits(0)
			s.edit(md, `spec: {template: {metadata: {labels: {by: hand}}}}`).allowed()

			s.check(manifests{first}).exits(0, "no change to its machines")
			s.check(manifests{test.md}).exits(0, test.want)
			s.kubectl(manifests{test.md}, append([]string{"apply"}, test.command[1:]...)...).exits(0)
			assert.Equal(t, test.command[0] == "apply", slices.Contains(s.revisions(md), "3 InPlace"))
		})
	}
}

func TestCheckFailsOnARolloutOnlyIfAskedTo(t *testing.T) {
	s := parallel(t)
	s.given(append(workersInCluster(), copyOf(mdTemplate, "b")))
	repointed := workers().with(md, pointMD("b"))

	s.check(repointed).exits(0, "rolls out")
	s.check(repointed, "--fail-on=rollout").exits(1, "this change starts a rollout")
	s.check(workers().with(md, tier("batch"), `spec: {replicas: 5}`), "--fail-on=rollout").
		exits(0, "scales from 2 to 5, and changes in place: spec.template.metadata.labels[node.cluster.x-k8s.io/tier]")
	s.check(workers().with(md, `spec: {replicas: 0}`), "-o", "markdown").exits(0, "`scales from 2 to 0`")
}
