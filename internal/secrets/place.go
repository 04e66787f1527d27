// Package secrets is the one classifier of the values in a Kubernetes object.
//
// It serves two audiences. Whoever can read an object can read its history, which
// keeps no value of the class [Secret]: see [Conceal]. Whoever can read a CI log or
// a pull request sees only values of the class [Open]: see [Redactor].
package secrets

import (
	"regexp"
	"strings"

	"github.com/capiguard/capiguard/internal/keyed"
)

// Class says who may see a value.
type Class int

const (
	// Open values are known to be harmless.
	Open Class = iota
	// FreeForm values are text that nothing marks as a secret, and that could hold one all the same.
	FreeForm
	// Secret values may be a secret, by their field, their name or their shape.
	Secret
)

// zone is a part of an object whose values are judged alike.
type zone int

const (
	// typed fields have the meaning that their API gives them.
	typed zone = iota
	// bootstrap is the configuration of a node, with the arguments of its programs.
	bootstrap
	// userNamed values have names that users choose, such as variables and annotations.
	userNamed
	environment
	// schema describes a variable. Only its defaults and examples are values.
	schema
	// public is for labels and references.
	public
)

// Place is where a value stands in an object. The zero value is the top of an object with typed fields.
type Place struct {
	// name is what the value is called: its field, or the name of its argument or variable.
	name string
	zone zone
	// secret says that this name, or one above it, suggests a secret.
	secret bool
	// item is for an item of a list.
	item bool
	// template is for the Go template of a class's patch. The rest of the Place is that of the patch's target.
	template bool
}

var bootstrapKind = regexp.MustCompile(`(Config|ControlPlane)(Template)?$`)

// Top is the place of a whole decoded object, which needs its kind.
func Top(object map[string]any) Place {
	if kind, _ := object["kind"].(string); bootstrapKind.MatchString(kind) {
		return Place{zone: bootstrap}
	}
	return Place{}
}

// Member is the place of one member of the object that stands at p.
func (p Place) Member(object map[string]any, name string) Place {
	switch {
	case p.zone == public, isReference(p.name, object):
		return Place{zone: public}
	case p.zone == schema:
		return p.inSchema(name)
	case p.name == "jsonPatches":
		return p.inPatch(object, name)
	case p.name == "valueFrom" && p.template:
		if name != "template" {
			return Place{zone: public}
		}
		return p
	case name == "jsonPatches":
		selector, _ := object["selector"].(map[string]any)
		return Place{name: name, zone: Top(selector).zone}
	case p.item && !p.secret && (name == "name" || name == "key" && object["value"] != nil):
		return Place{}
	case p.item && (name == "op" || name == "path") && object["op"] != nil && object["path"] != nil:
		return Place{} // A provider's own JSON patch
	case name == "schema" && p.item:
		return Place{name: itemName(object), zone: schema, secret: p.secret || traitsOf(itemName(object)).secret}
	case name == "value" && itemName(object) != "":
		p.zone = max(p.zone, bootstrap)
		if traitsOf(itemName(object)).zone == environment {
			p.zone = environment
		}
		return p.named(itemName(object))
	default:
		return p.field(name)
	}
}

// Item is the place of one item of the list that stands at p.
func (p Place) Item(list []any, index int) Place {
	p.item = true
	if index > 0 {
		// A flag and its value can be two items.
		if flag, _ := list[index-1].(string); strings.HasPrefix(flag, "-") && !strings.ContainsAny(flag, "= ") {
			p.secret = p.secret || traitsOf(flag).secret
		}
	}
	return p
}

// named is the place of the value of an argument or a variable.
func (p Place) named(name string) Place {
	return Place{name: name, zone: p.zone, secret: p.secret || traitsOf(name).secret}
}

// field is the place of a member whose name can open a zone. A name that users have chosen opens none that shows more.
func (p Place) field(name string) Place {
	next, traits := p.named(name), traitsOf(name)
	switch {
	case p.zone < userNamed && traits.zone == public && !next.secret:
		next.zone = public
	case p.zone < userNamed && (p.name == "" || p.name == "spec") && traits.aboutMachines:
		next.zone = typed
	case traits.zone != public:
		next.zone = max(p.zone, traits.zone)
	}
	return next
}

func (p Place) inSchema(name string) Place {
	switch {
	case p.name == "properties":
		return p.named(name)
	case name == "properties":
		p.name = name
	case name == "default", name == "example", name == "enum":
		p.zone = userNamed
	}
	return p
}

// unnamedValue is a patch's path to the value of an argument or a variable, whose name it does not show.
var unnamedValue = regexp.MustCompile(`/\d+/value$`)

// inPatch judges the value of a class's patch by the place that it is written to.
func (p Place) inPatch(patch map[string]any, name string) Place {
	if name != "value" && name != "valueFrom" {
		return Place{zone: public}
	}
	path, _ := patch["path"].(string)
	target := Place{zone: p.zone, secret: unnamedValue.MatchString(path)}
	for step := range strings.SplitSeq(path, "/") {
		if strings.Trim(step, "-0123456789") == "" {
			target.item = step != ""
		} else {
			target = target.Member(nil, strings.ReplaceAll(step, "~1", "/"))
		}
	}
	if name == "value" {
		return target
	}
	source := Place{name: name, zone: bootstrap, secret: target.secret, template: true}
	if target.zone == environment {
		source.zone = environment
	}
	return source
}

// Judge classifies the text, number or boolean that stands at p.
func (p Place) Judge(value any) Class {
	switch value := value.(type) {
	case string:
		return p.judgeText(value)
	case int64, float64:
		if p.secret && p.zone != schema {
			return Secret
		}
	}
	return Open
}

func (p Place) judgeText(value string) Class {
	traits := traitsOf(p.name)
	switch {
	case isSwitch(value):
		return Open
	case holdsCredential(value):
		return Secret
	case p.zone == public, p.zone == schema, p.zone == bootstrap && isSystemPath(value):
		return Open
	case p.zone == typed && traits.setting && plainWord.MatchString(value): // What type of key it is tells nothing of the key.
		return Open
	case p.secret, p.template && (p.zone == environment || namesSecret(value)), !p.template && hasLines(value) && !traits.prose:
		return Secret
	case p.zone == typed && !strings.ContainsAny(value, " \t\n"), traits.describes(value, p.zone):
		return Open
	case p.zone != typed && !traits.mayLookRandom && looksRandom(value):
		return Secret
	case isHarmless(value):
		return Open
	case p.zone == environment && (!traits.address || !addresses.MatchString(value) || urlPath.MatchString(value)):
		return Secret
	}
	// Some providers take an argument and its value as one text.
	if match := argument.FindStringSubmatch(value); match != nil && p.item {
		next := p.named(match[1])
		next.item = true
		return next.judgeText(match[2])
	}
	return FreeForm
}

// Replace returns a copy of a decoded object with what replacement returns in place of each text, number and boolean.
func Replace(object map[string]any, replacement func(at Place, value any) any) map[string]any {
	return Top(object).Replace(object, replacement).(map[string]any)
}

// Replace does the same for the value that stands at p.
func (p Place) Replace(value any, replacement func(Place, any) any) any {
	switch value := value.(type) {
	case map[string]any:
		members := make(map[string]any, len(value))
		for name, member := range value {
			members[name] = p.Member(value, name).Replace(member, replacement)
		}
		return members
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = p.Item(value, i).Replace(item, replacement)
		}
		return items
	default:
		return replacement(p, value)
	}
}

// itemName is the name of an argument, a variable or a tag, or "".
func itemName(item map[string]any) string {
	if name, isText := item["name"].(string); isText {
		return name
	}
	key, _ := item["key"].(string)
	return key
}

// isReference recognises an object that only names another.
func isReference(name string, object map[string]any) bool {
	if object["name"] == nil || object["kind"] == nil && !traitsOf(name).reference {
		return false
	}
	for member := range object {
		switch member {
		case "apiGroup", "apiVersion", "key", "kind", "name", "namespace", "uid", keyed.After:
		default:
			return false
		}
	}
	return true
}
