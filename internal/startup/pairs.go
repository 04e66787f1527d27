package startup

import (
	"slices"
	"strings"
)

// pairs judges the flags of kube-apiserver that need or exclude each other. The
// programs check these in code that no table can hold, so a test compares us with them.
func (j *judge) pairs() {
	if j.program != APIServer || j.mayDiffer() != "" {
		return
	}
	for _, arg := range j.args {
		if _, exists := j.table.Flags[j.program][arg.name]; !exists {
			continue
		}
		switch isOIDC := strings.HasPrefix(arg.name, "oidc-"); {
		case isOIDC && j.hasValue("authentication-config"):
			j.excludes(arg, "authentication-config")
		case isOIDC:
			j.needs(arg, "the setup of OIDC", "oidc-issuer-url")
			j.needs(arg, "the setup of OIDC", "oidc-client-id")
		case strings.HasPrefix(arg.name, "authorization-") && j.hasValue("authorization-config"):
			if arg.name == "authorization-mode" || strings.HasPrefix(arg.name, "authorization-webhook-") {
				j.excludes(arg, "authorization-config")
			}
		case arg.name == "authorization-mode":
			for _, mode := range itemsOf(arg.value) {
				if file := fileOfMode[mode]; file != "" && !arg.isOpaque {
					j.needs(arg, "the authorization mode "+mode, file)
				}
			}
		case arg.name == fileOfMode["Webhook"], arg.name == fileOfMode["ABAC"]:
			j.needsMode(arg)
		case arg.name == "enable-admission-plugins" && !arg.isOpaque:
			j.notDisabled(arg)
		}
	}
}

// fileOfMode has the flag that goes with each mode of authorization that needs one.
var fileOfMode = map[string]string{"ABAC": "authorization-policy-file", "Webhook": "authorization-webhook-config-file"}

func (j *judge) hasValue(name string) bool {
	return slices.ContainsFunc(j.named(name), func(arg argument) bool { return arg.value != "" })
}

func (j *judge) needs(arg argument, setting, other string) {
	if !j.hasValue(other) {
		j.refuse(arg, Problem{Setting: setting, Fault: "needs the flag " + other, Cure: "Give that a value, or remove what needs it"})
	}
}

func (j *judge) excludes(arg argument, other string) {
	j.refuse(arg, Problem{Fault: "may not be set with " + other, Cure: "Move the setting into that file"})
}

func (j *judge) needsMode(file argument) {
	for mode, name := range fileOfMode {
		mayHave := func(modes argument) bool { return modes.isOpaque || slices.Contains(itemsOf(modes.value), mode) }
		if name == file.name && file.value != "" && !file.isOpaque && !slices.ContainsFunc(j.named("authorization-mode"), mayHave) {
			j.refuse(file, Problem{Fault: "needs " + mode + " in authorization-mode", Cure: "Add that, or remove the flag"})
		}
	}
}

func (j *judge) notDisabled(enabled argument) {
	for _, disabled := range j.named("disable-admission-plugins") {
		for _, plugin := range itemsOf(disabled.value) {
			if slices.Contains(itemsOf(enabled.value), plugin) && slices.Contains(j.table.Names["admission plugin"], plugin) {
				j.refuse(disabled, Problem{
					Setting: "the admission plugin " + plugin, Fault: "is both enabled and disabled", Cure: "Keep it in one list",
				})
			}
		}
	}
}
