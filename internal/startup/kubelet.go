package startup

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/capiguard/capiguard/internal/text"
)

// labels judges the kubelet's node-labels.
func (j *judge) labels(arg argument) {
	if arg.name != "node-labels" {
		return
	}
	labels := cliflag.ConfigurationMap{}
	_ = labels.Set(arg.value) // It takes any text.
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		p := Problem{Setting: "the label " + text.Clip(key, 80) + " in node-labels"}
		namespace, _, hasNamespace := strings.Cut(key, "/")
		isIn := func(domain string) bool { return hasNamespace && strings.HasSuffix("."+namespace, "."+domain) }
		isAllowed := slices.Contains(j.table.Names["kubelet label"], key) || slices.ContainsFunc(j.table.Names["kubelet label namespace"], isIn)
		switch {
		case (isIn("kubernetes.io") || isIn("k8s.io")) && !isAllowed:
			p.Fault = "is one that a kubelet may not set"
			p.Cure = "Use another prefix. Cluster API gives a Node the labels of its Machine that are under node-role.kubernetes.io"
		case len(content.IsLabelKey(key)) > 0:
			p.Setting, p.Fault, p.Cure = "", "has a label whose name is not valid", "Write a list of prefix/name=value"
		case len(content.IsLabelValue(labels[key])) > 0:
			p.Fault, p.Cure = "has a value that is not valid", "Use at most 63 letters, digits, dashes, underscores and dots"
		default:
			continue
		}
		j.refuse(arg, p)
	}
}

var taintEffects = []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}

// taints judges the kubelet's register-with-taints.
func (j *judge) taints(arg argument) {
	if arg.name != "register-with-taints" || arg.value == "" {
		return
	}
	for taint := range strings.SplitSeq(arg.value, ",") {
		pair, effect, hasEffect := strings.Cut(taint, ":")
		key, value, _ := strings.Cut(pair, "=")
		isValid := hasEffect && slices.Contains(taintEffects, corev1.TaintEffect(effect))
		if !strings.HasSuffix(taint, "-") && (!isValid || len(content.IsLabelKey(key))+len(content.IsLabelValue(value)) > 0) {
			j.refuse(arg, Problem{Fault: "takes a list such as key=value:NoSchedule", Cure: "Correct its value"})
		}
	}
}
