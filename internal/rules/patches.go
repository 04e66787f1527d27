package rules

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/kinds"
)

// patchTarget is one use of a template in a class. Each use is patched on its own.
type patchTarget struct {
	template clusterv1.ClusterClassTemplateReference
	isIn     func(clusterv1.PatchSelectorMatch) bool
}

func patchTargets(class *clusterv1.ClusterClass) []patchTarget {
	inInfrastructure := func(m clusterv1.PatchSelectorMatch) bool { return ptr.Deref(m.InfrastructureCluster, false) }
	inControlPlane := func(m clusterv1.PatchSelectorMatch) bool { return ptr.Deref(m.ControlPlane, false) }
	targets := []patchTarget{
		{class.Spec.Infrastructure.TemplateRef, inInfrastructure},
		{class.Spec.ControlPlane.TemplateRef, inControlPlane},
		{class.Spec.ControlPlane.MachineInfrastructure.TemplateRef, inControlPlane},
	}
	for _, pool := range class.Spec.Workers.MachineDeployments {
		inPool := func(m clusterv1.PatchSelectorMatch) bool {
			return m.MachineDeploymentClass != nil && namesPoolClass(m.MachineDeploymentClass.Names, pool.Class)
		}
		targets = append(targets, patchTarget{pool.Bootstrap.TemplateRef, inPool}, patchTarget{pool.Infrastructure.TemplateRef, inPool})
	}
	for _, pool := range class.Spec.Workers.MachinePools {
		inPool := func(m clusterv1.PatchSelectorMatch) bool {
			return m.MachinePoolClass != nil && namesPoolClass(m.MachinePoolClass.Names, pool.Class)
		}
		targets = append(targets, patchTarget{pool.Bootstrap.TemplateRef, inPool}, patchTarget{pool.Infrastructure.TemplateRef, inPool})
	}
	return targets
}

// namesPoolClass takes names that may start or end with *.
func namesPoolClass(names []string, class string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		matches, _ := path.Match(name, class) // Cluster API refuses a name with any other special character.
		return matches
	})
}

// operation is one JSON patch of a class, as far as it is known without a Cluster's variables.
type operation struct {
	clusterv1.JSONPatch
	patch, enabledIf string
	// field is its place in the class.
	field kinds.Path
	// value has unknownText wherever a variable decides.
	value any
}

// operations are those that select the target and may be enabled, in the order in which Cluster API applies them.
func (t patchTarget) operations(class *clusterv1.ClusterClass) (operations []operation) {
	for i, patch := range class.Spec.Patches {
		enabledIf := strings.TrimSpace(patch.EnabledIf)
		if patch.EnabledIf != "" && !templateAction.MatchString(enabledIf) {
			var value any
			if yaml.Unmarshal([]byte(enabledIf), &value) != nil || value != true {
				continue
			}
			enabledIf = ""
		}
		for j, definition := range patch.Definitions {
			selector := definition.Selector
			if selector.APIVersion != t.template.APIVersion || selector.Kind != t.template.Kind || !t.isIn(selector.MatchResources) {
				continue
			}
			for k, op := range definition.JSONPatches {
				field := item(item(item("spec.patches", i).Child("definitions"), j).Child("jsonPatches"), k).Child("path")
				operations = append(operations, operation{op, patch.Name, enabledIf, field, patchValue(op)})
			}
		}
	}
	return operations
}

// unknownText stands for what a variable or a template's action puts into a value. YAML takes it as a part of any plain string.
const unknownText = "\ue000"

var (
	templateAction = regexp.MustCompile(`(?s)\{\{.*?\}\}`)
	// shapingAction can make entries come and go.
	shapingAction = regexp.MustCompile(`\b(if|range|with|template|block|define|n?indent|to\w*(Json|Yaml))\b`)
)

// patchValue never runs a template, which is a user's program.
func patchValue(op clusterv1.JSONPatch) (value any) {
	var source string
	switch {
	case op.Value != nil:
		source = string(op.Value.Raw)
	case op.ValueFrom == nil:
		return nil
	case op.ValueFrom.Template == "", slices.ContainsFunc(templateAction.FindAllString(op.ValueFrom.Template, -1), shapingAction.MatchString):
		return unknownText
	default:
		source = templateAction.ReplaceAllString(op.ValueFrom.Template, unknownText)
	}
	if yaml.Unmarshal([]byte(source), &value) != nil {
		return unknownText
	}
	return value
}

// listEffect is what an operation does to the entries that a list has.
type listEffect int

const (
	keeps listEffect = iota
	// overwrites also stands for an edit inside the list, after which we no longer know its entries.
	overwrites
)

// effectOn returns the names of the entries that an operation puts into the list at a JSON pointer.
func (op operation) effectOn(list string) ([]string, listEffect) {
	if strings.HasPrefix(list+"/", op.Path+"/") {
		names, _ := entriesIn(valueBelow(op.value, strings.TrimPrefix(list, op.Path)), list)
		return names, overwrites
	}
	below, isInside := strings.CutPrefix(op.Path, list+"/")
	_, errIndex := strconv.Atoi(below)
	switch {
	case !isInside:
		return nil, keeps
	case op.Op != "add" || strings.Contains(below, "/"):
		return nil, overwrites
	case below == "-" || errIndex == nil:
		return []string{entryName(op.value)}, keeps
	default:
		return []string{below}, keeps
	}
}

// valueBelow follows a JSON pointer through objects. It is nil where there is no such field.
func valueBelow(value any, pointer string) any {
	for _, name := range strings.Split(pointer, "/")[1:] {
		fields, _ := value.(map[string]any)
		value = fields[name]
	}
	return value
}

// isArguments holds for kubeadm's lists of flags, which are maps in v1beta1.
func isArguments(pointer string) bool {
	return strings.HasSuffix(pointer, "/extraArgs") || strings.HasSuffix(pointer, "/kubeletExtraArgs")
}

// entriesIn names the entries of the value at a JSON pointer, if that is a list.
func entriesIn(value any, pointer string) (names []string, isList bool) {
	if arguments, isMap := value.(map[string]any); isMap && isArguments(pointer) {
		return slices.Sorted(maps.Keys(arguments)), true
	}
	entries, isList := value.([]any)
	for _, entry := range entries {
		names = append(names, entryName(entry))
	}
	return names, isList
}

// entryName tells an entry from the others, so that one which only gets another value is not taken for dropped.
// It is unknownText for an entry that has no such name.
func entryName(entry any) string {
	if fields, isObject := entry.(map[string]any); isObject {
		for _, key := range []string{"name", "path", "key", "id", "deviceName", "device", "networkName"} {
			if name, isText := fields[key].(string); isText {
				return name
			}
		}
	}
	if name, isText := entry.(string); isText {
		return name
	}
	return unknownText
}

// mayBeEqual reports whether two names can be the same once the variables are filled in.
func mayBeEqual(a, b string) bool {
	if !strings.Contains(a+b, unknownText) {
		return a == b
	}
	partsA, partsB := strings.Split(a, unknownText), strings.Split(b, unknownText)
	endA, endB := partsA[len(partsA)-1], partsB[len(partsB)-1]
	return (strings.HasPrefix(partsA[0], partsB[0]) || strings.HasPrefix(partsB[0], partsA[0])) &&
		(strings.HasSuffix(endA, endB) || strings.HasSuffix(endB, endA))
}
