package compat

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var commandLines = promise{
	name:   "the commands and flags of both programs",
	broken: nothingLost(commandsAndFlags),
	sabotage: []edit{
		{"internal/server/command.go", `"background-rate", 25`, `"background-rate", 30`},
		{"internal/server/command.go", `"insecure-diagnostics"`, `"open-diagnostics"`},
		{"internal/plugin/doctor.go", `Use:   "doctor",`, `Use:   "nurse",`},
		{"internal/plugin/check.go", `"recursive", "R"`, `"recursive", ""`},
		{"internal/plugin/history.go", `"json", "yaml", "wide"`, `"json", "yaml"`},
		{"internal/plugin/undo.go", `NoOptDefVal = "client"`, `NoOptDefVal = ""`},
	},
	noticed: []string{
		"webhook --background-rate has the default 25",
		"webhook --insecure-diagnostics can be given with no value",
		"kubectl-capiguard doctor is a command",
		"kubectl-capiguard doctor --help can be given with no value",
		"kubectl-capiguard doctor -h stands for --help",
		"kubectl-capiguard doctor --output takes a value",
		"kubectl-capiguard doctor --output takes json",
		"kubectl-capiguard doctor --output takes yaml",
		"kubectl-capiguard doctor -o stands for --output",
		"kubectl-capiguard check -R stands for --recursive",
		"kubectl-capiguard history --output takes wide",
		`kubectl-capiguard undo --dry-run with no value means "client"`,
	},
}

// commandsAndFlags builds both programs, and asks them.
func commandsAndFlags(t *testing.T, tr tree) offer {
	bin := t.TempDir()
	tr.run(t, "go", "build", "-ldflags=-s -w", "-o", bin, "./cmd/...")
	facts := offer{}
	addFlags(facts, "webhook", tr.run(t, filepath.Join(bin, "webhook"), "--help"))

	plugin := filepath.Join(bin, "kubectl-capiguard")
	var addCommand func(words []string)
	addCommand = func(words []string) {
		command := strings.Join(append([]string{"kubectl-capiguard"}, words...), " ")
		help := tr.run(t, plugin, append(words, "--help")...)
		facts.Insert(command + " is a command")
		addFlags(facts, command, help)
		for _, subcommand := range listedCommand.FindAllStringSubmatch(commandList.FindString(help), -1) {
			addCommand(append(words[:len(words):len(words)], subcommand[1]))
		}
	}
	// The help of the plugin itself lists kubectl's flags, which every command inherits.
	addCommand(nil)
	return facts
}

var (
	commandList   = regexp.MustCompile(`(?s)Available Commands:.*?\n\n`)
	listedCommand = regexp.MustCompile(`(?m)^  (\S+)`)
	// listedFlag finds a flag's shorthand, its name, the type of its value, what
	// it means with no value, and its description, which may go on in deeper lines.
	listedFlag  = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)( [\w-]+)?(?:\[=(.*?)\])?(.*(?:\n {7,}.*)*)`)
	flagDefault = regexp.MustCompile(`\(default (.*)\)$`)
	flagChoices = regexp.MustCompile(`(?:One|Any) of: ([^.]*)\.`)
)

func addFlags(facts offer, command, help string) {
	for _, match := range listedFlag.FindAllStringSubmatch(help, -1) {
		shorthand, name, valueType, implied := match[1], match[2], match[3], match[4]
		flag, description := command+" "+name, strings.Join(strings.Fields(match[5]), " ")
		if valueType == "" {
			facts.Insert(flag + " can be given with no value")
		} else {
			facts.Insert(flag + " takes a value")
		}
		if shorthand != "" {
			facts.Insert(command + " " + shorthand + " stands for " + name)
		}
		if implied != "" {
			facts.Insert(flag + " with no value means " + implied)
		}
		if value := flagDefault.FindStringSubmatch(description); value != nil {
			facts.Insert(flag + " has the default " + value[1])
		}
		if choices := flagChoices.FindStringSubmatch(description); choices != nil {
			for choice := range strings.SplitSeq(choices[1], ", ") {
				facts.Insert(flag + " takes " + choice)
			}
		}
	}
}
