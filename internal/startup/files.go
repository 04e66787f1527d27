package startup

import (
	"path"
	"slices"
	"strings"
)

// readAtStart are the flags that name a file which the program opens as it starts.
// A log's path is not among them, nor cloud-config, which an external provider ignores.
var readAtStart = map[Program][]string{
	APIServer: {
		"admission-control-config-file", "audit-policy-file", "audit-webhook-config-file", "authentication-config",
		"authentication-token-webhook-config-file", "authorization-config", "authorization-policy-file",
		"authorization-webhook-config-file", "client-ca-file", "egress-selector-config-file", "encryption-provider-config",
		"oidc-ca-file", "requestheader-client-ca-file", "service-account-key-file", "service-account-signing-key-file",
		"tls-cert-file", "tls-private-key-file", "token-auth-file", "tracing-config-file",
	},
	ControllerManager: append([]string{"kubeconfig"}, servingFiles...),
	Scheduler:         append([]string{"config"}, servingFiles...),
}

var servingFiles = []string{
	"authentication-kubeconfig", "authorization-kubeconfig", "client-ca-file", "tls-cert-file", "tls-private-key-file",
}

// files finds a file that the program's container cannot have. Whether the host has it
// cannot be told: a command may write it, or the image may have it.
func (j *judge) files() {
	// A patch or a script may add the volume. A secure-port of 0 turns the serving off.
	if j.mayDiffer() != "" || slices.ContainsFunc(j.mounts, isFilledIn) || j.program != APIServer && j.sets("secure-port") {
		return
	}
	for _, arg := range j.args {
		file := path.Clean(arg.value)
		isMounted := slices.ContainsFunc(j.mounts, func(mount string) bool {
			return strings.HasPrefix(file+"/", strings.TrimSuffix(path.Clean(mount), "/")+"/")
		})
		// Of several values, most flags take only one.
		isRead := slices.Contains(readAtStart[j.program], arg.name) && len(j.named(arg.name)) == 1
		isRead = isRead && (arg.name != "audit-webhook-config-file" || j.hasValue("audit-policy-file"))
		isKernels := strings.HasPrefix(file, "/dev/") || strings.HasPrefix(file, "/proc/")
		if isRead && !arg.isOpaque && path.IsAbs(file) && !isKernels && !isMounted {
			j.refuse(arg, Problem{
				Fault: "names " + file + ", which no volume mounts", Cure: "Add the file or its folder to the program's extraVolumes",
			})
		}
	}
}
