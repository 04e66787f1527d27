package startup

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	cliflag "k8s.io/component-base/cli/flag"

	"github.com/capiguard/capiguard/internal/kinds"
)

// gates judges a program's feature-gates.
func (j *judge) gates() {
	// An emulated version has other locks, and a configuration file other values.
	isWhole := !j.sets("emulated-version") && !j.sets("min-compatibility-version")
	locksHold := isWhole
	set := map[string]bool{}
	args := j.named("feature-gates")
	for _, arg := range args {
		values, isRead := j.gatesIn(arg)
		isWhole = isWhole && isRead
		maps.Copy(set, values)
		for _, name := range slices.Sorted(maps.Keys(values)) {
			gate, exists := j.table.Gates[name]
			switch setting := "the feature gate " + name; {
			case !exists:
				j.refuse(arg, j.unknown("feature gate", name, func(t *table) iter.Seq[string] { return maps.Keys(t.Gates) }))
			case gate.Locked && values[name] != gate.Default && locksHold:
				j.refuse(arg, Problem{Setting: setting, Fault: fmt.Sprintf("is locked to %t", gate.Default), Cure: "Remove it"})
			case gate.Locked || gate.Deprecated:
				j.deprecate(arg, setting)
			}
		}
	}
	_, allAlpha := set["AllAlpha"]
	_, allBeta := set["AllBeta"]
	if len(set) > 0 && isWhole && !allAlpha && !allBeta && j.mayDiffer() == "" && !j.sets("config") && !j.sets("config-dir") {
		j.gateDependencies(args[0], set)
	}
}

// gatesIn reads one argument. It is not ok if that has no gates that we can tell.
func (j *judge) gatesIn(arg argument) (values map[string]bool, ok bool) {
	if arg.isOpaque {
		return nil, false
	}
	list := arg.value
	if j.table.Flags[j.program][arg.name].Type == "ColonSeparatedMultimapStringString" {
		var byComponent map[string][]string
		_ = cliflag.NewColonSeparatedMultimapStringStringAllowDefaultEmptyKey(&byComponent).Set(list) // It takes any text.
		list = strings.Join(append(byComponent[""], byComponent["kube"]...), ",")
	}
	if err := cliflag.NewMapStringBool(&values).Set(list); err != nil {
		j.refuse(arg, Problem{Fault: "takes " + parsers["MapStringBool"].takes, Cure: "Correct its value"})
		return nil, false
	}
	return values, true
}

func (j *judge) gateDependencies(arg argument, set map[string]bool) {
	isOn := func(name string) bool {
		if value, isSet := set[name]; isSet && !j.table.Gates[name].Locked {
			return value
		}
		return j.table.Gates[name].Default
	}
	for _, name := range slices.Sorted(maps.Keys(j.table.Gates)) {
		for _, needed := range j.table.Gates[name].Needs {
			if _, isKnown := j.table.Gates[needed]; isKnown && isOn(name) && !isOn(needed) {
				j.refuse(arg, Problem{
					Setting: "the feature gate " + name, Fault: "is on and needs " + needed + ", which is off", Cure: "Turn both on, or both off",
				})
			}
		}
	}
}

func (j *judge) kubeadmGate(name string) {
	arg := argument{name: name, field: kinds.Path("clusterConfiguration.featureGates[" + name + "]")}
	if gate, exists := j.table.KubeadmGates[name]; !exists {
		j.refuse(arg, j.unknown("feature gate", name, func(t *table) iter.Seq[string] { return maps.Keys(t.KubeadmGates) }))
	} else if gate.Deprecated {
		j.deprecate(arg, "the feature gate "+name)
	}
}
