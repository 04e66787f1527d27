package preflight_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/preflight"
)

func TestCondition(t *testing.T) {
	infra := func(template string, verdict preflight.Verdict, cause preflight.Cause, detail string) preflight.Finding {
		return preflight.Finding{
			Role: preflight.Infrastructure, Kind: "AWSMachine", Template: capi.Ref{Kind: "AWSMachineTemplate", Name: template},
			Verdict: verdict, Cause: cause, Detail: detail,
		}
	}
	denied := func(role preflight.Role, kind string) preflight.Finding {
		return preflight.Finding{Role: role, Kind: kind, Verdict: preflight.Denied, Detail: "no"}
	}
	var (
		admitted = infra("large", preflight.Admitted, "", "")
		slow     = infra("large", preflight.Denied, preflight.ByWebhook, "too slow")
		missing  = infra("large", preflight.Unchecked, preflight.TemplateNotFound, "")
		late     = preflight.Finding{Role: preflight.Machine, Kind: "Machine", Verdict: preflight.Unchecked, Cause: preflight.Timeout,
			Detail: "late"}
		join    = denied(preflight.Bootstrap, "KubeadmConfig")
		first   = denied(preflight.Init, "KubeadmConfig")
		machine = denied(preflight.Machine, "Machine")
		refusal = new(slow.Refusal())
	)
	const slowWords = "the AWSMachine cloned from AWSMachineTemplate large is denied: too slow"

	for _, test := range []struct {
		name            string
		result          preflight.Result
		previous        *metav1.Condition
		status          metav1.ConditionStatus
		reason, message string
	}{
		{"every clone is admitted", preflight.Result{admitted}, nil, "True", "Admitted", ""},
		{"one clone is not checked", preflight.Result{admitted, late}, nil, "Unknown", "Unchecked", "its Machine was not checked: late"},
		{"a denial outranks a doubt", preflight.Result{slow, late}, nil, "False", "InfrastructureDenied", slowWords},
		{"the first of two denials is the reason", preflight.Result{slow, machine}, nil, "False", "InfrastructureDenied",
			slowWords + "; its Machine is denied: no"},
		{"both configs denied alike are told once", preflight.Result{join, first}, nil, "False", "BootstrapDenied",
			"its KubeadmConfig is denied: no"},
		{"the first config is denied alone", preflight.Result{first}, nil, "False", "BootstrapDenied",
			"the KubeadmConfig of its first machine is denied: no"},
		{"a denial outranks a missing template", preflight.Result{missing, machine}, nil, "False", "MachineDenied", "its Machine is denied: no"},
		{"a missing template outranks a doubt", preflight.Result{missing, late}, nil, "False", "TemplateNotFound",
			"AWSMachineTemplate large does not exist"},

		{"a refusal stands while its template is missing", preflight.Result{missing}, refusal, "False", "TemplateRefused",
			"AWSMachineTemplate large was refused: too slow"},
		{"a refusal is dropped once the template is admitted", preflight.Result{admitted}, refusal, "True", "Admitted", ""},
		{"a refusal is dropped once the template exists, though denied", preflight.Result{slow}, refusal, "False", "InfrastructureDenied",
			slowWords},
		{
			"a refusal is dropped when the reference changes, even to the start of its name",
			preflight.Result{infra("l", preflight.Unchecked, preflight.TemplateNotFound, "")}, refusal, "False", "TemplateNotFound",
			"AWSMachineTemplate l does not exist",
		},
		{
			"no other reason stands", preflight.Result{missing}, &metav1.Condition{Reason: "InfrastructureDenied", Message: refusal.Message},
			"False", "TemplateNotFound", "AWSMachineTemplate large does not exist",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			want := metav1.Condition{Type: "MachinesAdmissible", Status: test.status, Reason: test.reason, Message: test.message}
			assert.Equal(t, want, test.result.Condition(test.previous))
		})
	}
}
