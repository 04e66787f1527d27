package startup

import (
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	cliflag "k8s.io/component-base/cli/flag"
	netutils "k8s.io/utils/net"
)

// flags judges each argument by itself: its name, the type of its value, and the names in that.
func (j *judge) flags() {
	known := j.table.Flags[j.program]
	for i, arg := range j.args {
		flag, exists := known[arg.name]
		if !exists {
			j.refuse(arg, j.unknownFlag(arg.name))
			continue
		}
		if flag.Deprecated {
			j.deprecate(arg, "")
		}
		j.args[i].isOpaque = arg.isOpaque || j.scripts.mayReplace(arg.value)
		if j.args[i].isOpaque {
			continue
		}
		if parser, isChecked := parsers[flag.Type]; isChecked && parser.parse(arg.value) != nil {
			j.refuse(arg, Problem{Fault: "takes " + parser.takes, Cure: cureOfValue(flag, arg.value)})
			j.args[i].isOpaque = true // One problem is enough.
			continue
		}
		j.choices(arg, flag)
		j.labels(arg)
		j.taints(arg)
	}
}

func (j *judge) unknownFlag(name string) Problem {
	p := j.unknown("flag", name, func(t *table) iter.Seq[string] { return maps.Keys(t.Flags[j.program]) })
	for _, other := range []Program{APIServer, ControllerManager, Scheduler, Kubelet} {
		if _, has := j.table.Flags[other][name]; has && p.Fault == "does not exist" {
			p.Cure = "Remove it, or move it to " + string(other) + ", which has it"
			break
		}
	}
	return p
}

func cureOfValue(flag flag, value string) string {
	if _, err := strconv.ParseUint(value, 10, 32); err == nil && flag.Type == "duration" {
		return "Add a unit, such as s for seconds"
	}
	return "Correct its value"
}

type parser struct {
	takes string
	parse func(string) error
}

// parsers are the programs' own, by the types in the tables. Any value of another type passes.
var parsers = map[string]parser{
	"bool":     {"true or false", builtIn((*pflag.FlagSet).Bool)},
	"duration": {"a duration, such as 40s", builtIn((*pflag.FlagSet).Duration)},
	"float32":  {"a number", builtIn((*pflag.FlagSet).Float32)},
	"float64":  {"a number", builtIn((*pflag.FlagSet).Float64)},
	"int":      {"a whole number", builtIn((*pflag.FlagSet).Int)},
	"int32":    {"a whole number of 32 bits", builtIn((*pflag.FlagSet).Int32)},
	"int64":    {"a whole number", builtIn((*pflag.FlagSet).Int64)},
	"uint":     {"a whole number from 0", builtIn((*pflag.FlagSet).Uint)},
	"Level":    {"a whole number from 0", func(s string) error { _, err := strconv.ParseUint(s, 10, 31); return err }},

	"stringSlice":    {"a list with commas, in which quotes enclose whole items", builtIn((*pflag.FlagSet).StringSlice)},
	"stringToString": {"a list of key=value", builtIn((*pflag.FlagSet).StringToString)},
	"portRange":      {"a range of ports, such as 30000-32767", func(s string) error { return new(utilnet.PortRange).Set(s) }},
	"quantity":       {"a quantity, such as 2M", func(s string) error { return new(resource.QuantityValue).Set(s) }},
	"ip":             {"an IP address", parseIP},

	"MapStringString": {"a list of key=value", func(s string) error { return cliflag.NewMapStringString(new(map[string]string)).Set(s) }},
	"MapStringBool": {"a list of Name=true or Name=false", func(s string) error {
		return cliflag.NewMapStringBool(new(map[string]bool)).Set(s)
	}},
	"LangleSeparatedMapStringString": {"a list such as memory.available<100Mi", func(s string) error {
		return cliflag.NewLangleSeparatedMapStringString(new(map[string]string)).Set(s)
	}},
}

// builtIn parses with one of pflag's own types.
func builtIn[T any](define func(set *pflag.FlagSet, name string, byDefault T, usage string) *T) func(string) error {
	return func(value string) error {
		var set pflag.FlagSet
		define(&set, "flag", *new(T), "")
		return set.Set("flag", value)
	}
}

// parseIP is as lenient as the kubelet, which takes leading zeros.
func parseIP(value string) error {
	if value = strings.TrimSpace(value); value == "" || netutils.ParseIPSloppy(value) != nil {
		return nil
	}
	return strconv.ErrSyntax
}

// itemsOf splits a value as a flag of the type stringSlice does.
func itemsOf(value string) []string {
	var set pflag.FlagSet
	items := set.StringSlice("flag", nil, "")
	_ = set.Set("flag", value) // A value that is malformed has no items.
	return *items
}

// sortOfChoice says, for the flags that take only some names, which of a table's lists has those.
var sortOfChoice = map[string]string{
	"audit-log-mode":            "audit mode",
	"authorization-mode":        "authorization mode",
	"controllers":               "controller",
	"disable-admission-plugins": "admission plugin",
	"enable-admission-plugins":  "admission plugin",
	"tls-cipher-suites":         "cipher suite",
	"tls-min-version":           "TLS version",
}

func (j *judge) choices(arg argument, flag flag) {
	sort, items := sortOfChoice[arg.name], itemsOf(arg.value)
	switch {
	case sort == "", flag.Type != "stringSlice" && len(j.named(arg.name)) > 1: // Only one of the values counts.
		return
	case arg.name == "authorization-mode" && j.program != APIServer, arg.name == "audit-log-mode" && !j.sets("audit-log-path"):
		return
	}
	for _, item := range items {
		if sort == "controller" {
			item = strings.TrimPrefix(item, "-")
		}
		if !slices.Contains(j.table.Names[sort], item) && (sort != "controller" || item != "*") {
			p := j.unknown(sort, item, func(t *table) iter.Seq[string] { return slices.Values(t.Names[sort]) })
			if p.Setting += " in " + arg.name; item != strings.TrimSpace(item) {
				p.Cure = "Remove the space beside it"
			}
			j.refuse(arg, p)
		}
	}
}
