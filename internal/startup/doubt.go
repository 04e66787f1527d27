package startup

import (
	"path"
	"regexp"
	"slices"
	"strings"

	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
)

// scripts is the text of all that a node runs before kubeadm, as far as its configuration shows it.
type scripts struct {
	text string
	// edits are the lines that name kubeadm's configuration, or what kubeadm writes from it.
	edits string
	// areHidden says that a command runs a file that we cannot read.
	areHidden bool
}

var (
	namesKubeadmFile = regexp.MustCompile(`(?m)^.*(kubeadm\.ya?ml|kubeadm-join-config|kubeadm-flags\.env|/run/kubeadm/).*$`)
	testOfFile       = regexp.MustCompile(`(\[|test)( !)? -[ef] \S+`)
	notOfName        = regexp.MustCompile(`[^\w-]+`)
	placeholder      = regexp.MustCompile(`^[A-Z_][A-Z\d_]{2,}$`)
)

func scriptsOf(config *bootstrapv1.KubeadmConfigSpec) (s scripts) {
	commands := strings.Join(slices.Concat(config.BootCommands, config.PreKubeadmCommands), "\n")
	commands += "\n" + config.Ignition.ContainerLinuxConfig.AdditionalConfig
	s.text = commands
	for _, file := range config.Files {
		// A manifest or a configuration that a command only copies is no script.
		isScript := strings.HasPrefix(file.Content, "#!") || slices.Contains([]string{".sh", ".py"}, path.Ext(file.Path))
		switch {
		case file.Content == "" || file.Encoding != "":
			isProgram := isScript || path.Ext(file.Path) == ""
			s.areHidden = s.areHidden || isProgram && strings.Contains(commands, path.Base(file.Path))
		case isScript || strings.Contains(file.Path, "/systemd/"):
			s.text += "\n" + file.Content
		}
	}
	if strings.Contains(s.text, "kubeadm") {
		s.edits = strings.Join(namesKubeadmFile.FindAllString(testOfFile.ReplaceAllString(s.text, ""), -1), "\n")
	}
	return s
}

func hasWord(text, word string) bool {
	return strings.Contains(text, word) &&
		slices.ContainsFunc(notOfName.Split(text, -1), func(other string) bool { return strings.TrimPrefix(other, "--") == word })
}

// mayReplace reports whether the scripts may put something else in the place of a value, as in sed s/NODE_IP/…/.
func (s scripts) mayReplace(value string) bool {
	return (s.edits != "" || s.areHidden) && slices.ContainsFunc(notOfName.Split(value, -1), func(word string) bool {
		return len(word) > 2 && hasWord(s.edits, word) || placeholder.MatchString(word) && (s.areHidden || strings.Contains(s.text, word))
	})
}

// patches reports whether a folder of kubeadm's patches may have one for a target.
// If the configuration writes no file there, the image or a command may.
func patches(config *bootstrapv1.KubeadmConfigSpec, folder bootstrapv1.Patches, target Program) bool {
	if folder.Directory == "" {
		return false
	}
	var names []string
	for _, file := range config.Files {
		if path.Dir(file.Path) == path.Clean(folder.Directory) {
			names = append(names, path.Base(file.Path))
		}
	}
	return len(names) == 0 || strings.Contains(scriptsOf(config).text, path.Clean(folder.Directory)) ||
		slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, string(target)) })
}

// mayDiffer says why the program may get other arguments or volumes than those that we see, or is "".
func (j *judge) mayDiffer() string {
	switch {
	case j.isPatched:
		return "a patch of kubeadm's may change it"
	case j.scripts.edits != "":
		return "a command edits kubeadm's configuration"
	case j.scripts.areHidden:
		return "a script that capiguard cannot read may change it"
	default:
		return ""
	}
}

// doubtAbout says why a node may start although the program refuses an argument, or is "".
func (j *judge) doubtAbout(arg argument) string {
	switch {
	case j.isUnread:
		return "that stops only a cluster's first Machine, and this one is up"
	case j.release.PreRelease() != "" || j.release.BuildMetadata() != "":
		return "this build may differ from the release"
	case hasWord(j.scripts.text, arg.name):
		return "a command names it"
	default:
		return j.mayDiffer()
	}
}
