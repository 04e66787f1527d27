package policy

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

func TestAStandingIsFalseOnlyForAnErrorThatHasHadItsTime(t *testing.T) {
	now := time.Now()
	found := func(severity finding.Severity, graceLeft time.Duration) finding.Finding {
		return finding.Finding{Reason: rules.VersionSkew, Severity: severity, Message: "too new", GraceEnds: now.Add(graceLeft)}
	}
	const listed = "* VersionSkew: too new"
	published := &clusterv1.Cluster{
		Status: clusterv1.ClusterStatus{Conditions: []metav1.Condition{{Type: rules.ConditionType, Message: listed}}},
	}
	for name, test := range map[string]struct {
		found   finding.Finding
		cluster *clusterv1.Cluster
		want    string
	}{
		"an old error is False":                    {found(finding.Error, -time.Second), nil, "False VersionSkew " + listed},
		"a fresh error leaves the question open":   {found(finding.Error, time.Second), nil, "undecided"},
		"an error that is published gets no grace": {found(finding.Error, time.Second), published, "False VersionSkew " + listed},
		"an old warning is in the message":         {found(finding.Warning, -time.Second), nil, "True Consistent " + listed},
		"a fresh warning is left out":              {found(finding.Warning, time.Second), nil, "True Consistent "},
		"a paused Cluster's error is only mentioned": {
			found(finding.Error, -time.Second), &clusterv1.Cluster{Spec: clusterv1.ClusterSpec{Paused: new(true)}}, "True Consistent " + listed,
		},
		"so is that of one that is being deleted": {
			found(finding.Error, -time.Second), &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now())}},
			"True Consistent " + listed,
		},
	} {
		got := "undecided"
		if condition, ok := StandingOf([]finding.Finding{test.found}, test.cluster, now).Condition(); ok {
			got = fmt.Sprint(condition.Status, " ", condition.Reason, " ", condition.Message)
		}
		assert.Equal(t, test.want, got, name)
	}
}

func TestAMissingTemplateIsUnknownUntilItHasHadItsTime(t *testing.T) {
	now := time.Now().Truncate(time.Second)
	missing := preflight.Result{
		{Verdict: preflight.Unchecked, Cause: preflight.TemplateNotFound, Template: capi.Ref{Kind: "Template", Name: "a"}},
	}
	denied := preflight.Result{{Verdict: preflight.Denied, Role: preflight.Machine}}
	for name, test := range map[string]struct {
		result    preflight.Result
		age       time.Duration
		published string
		paused    bool
		want      metav1.ConditionStatus
	}{
		"a new owner waits":                {result: missing, want: metav1.ConditionUnknown},
		"an old one does not":              {result: missing, age: time.Minute, want: metav1.ConditionFalse},
		"nor does one that is False":       {result: missing, published: "Template a does not exist", want: metav1.ConditionFalse},
		"unless that was for another name": {result: missing, published: "Template b does not exist", want: metav1.ConditionUnknown},
		"a move may take minutes":          {result: missing, age: time.Minute, paused: true, want: metav1.ConditionUnknown},
		"a denial has no grace":            {result: denied, paused: true, want: metav1.ConditionFalse},
	} {
		owner := &unstructured.Unstructured{Object: map[string]any{"status": map[string]any{"conditions": []any{
			map[string]any{"type": preflight.ConditionType, "message": test.published},
		}}}}
		owner.SetCreationTimestamp(metav1.NewTime(now.Add(-test.age)))
		condition, graceEnds := Admissible(test.result, owner, &clusterv1.Cluster{Spec: clusterv1.ClusterSpec{Paused: &test.paused}}, now)
		assert.Equal(t, test.want, condition.Status, name)
		assert.Equal(t, test.want == metav1.ConditionUnknown && !test.paused, graceEnds.After(now), name)
	}
}
