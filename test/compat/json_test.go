package compat

import (
	"cmp"
	"go/ast"
	"go/constant"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
)

// A run shows only the fields that its objects happen to fill, so the fields
// are read from the types that the plugin gives to its one JSON printer.
const jsonPrinter = "printData"

var jsonOutput = promise{
	name:   "the fields of the JSON output",
	broken: lostJSONFields,
	sabotage: []edit{
		{"internal/manifest/location.go", `json:"built,omitempty"`, `json:"-"`},
		{"internal/survey/survey.go", `json:"unseen,omitempty"`, `json:"hidden,omitempty"`},
		{"internal/plugin/revisions.go", `json:"field"`, `json:"field,omitempty"`},
		{"internal/doctor/doctor.go", `json:"grant,omitempty"`, `json:"rule,omitempty"`},
	},
	noticed: []string{
		"check.go: .findings[].location.built is a boolean",
		"check.go: .objects[].findings[].location.built is a boolean",
		"check.go: .objects[].location.built is a boolean",
		"status_print.go: .unseen[] is a string",
		"history.go: .changes[].field is never left out",
		"history.go: .revisions[].changes[].field is never left out",
		"doctor.go: .checks[].grant is a string",
	},
}

// document is the shape of what one call of the printer prints.
type document struct {
	file   string
	fields offer
}

// lostJSONFields compares each earlier document with the later one that is most
// like it, so that files and types are free to move.
func lostJSONFields(t *testing.T, earlier, later tree) (lost []string) {
	promised, printed := documents(t, earlier), documents(t, later)
	for _, want := range promised {
		nearest := slices.MinFunc(printed, func(a, b document) int {
			return cmp.Compare(want.fields.Difference(a.fields).Len(), want.fields.Difference(b.fields).Len())
		})
		for _, field := range sets.List(want.fields.Difference(nearest.fields)) {
			lost = append(lost, want.file+": "+field)
		}
	}
	return lost
}

func documents(t *testing.T, tr tree) (found []document) {
	compiled, sources := map[string]string{}, map[string][]string{}
	const format = "{{.ImportPath}}\t{{.Export}}{{range .GoFiles}}\t{{$.Dir}}/{{.}}{{end}}"
	for line := range strings.Lines(tr.run(t, "go", "list", "-deps", "-export", "-f", format, "./cmd/kubectl-capiguard")) {
		cells := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		if compiled[cells[0]] = cells[1]; strings.HasPrefix(cells[0], module+"/internal/") {
			sources[cells[0]] = cells[2:]
		}
	}
	positions := token.NewFileSet()
	config := types.Config{Importer: importer.ForCompiler(positions, "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })}
	for path, names := range sources {
		files, printed := parsePackage(t, positions, names)
		if printed == nil {
			continue
		}
		info := &types.Info{Types: map[ast.Expr]types.TypeAndValue{}}
		_, err := config.Check(path, positions, files, info)
		require.NoError(t, err)
		for _, value := range printed {
			found = append(found, document{filepath.Base(positions.Position(value.Pos()).Filename), fieldsOf(value, info)})
		}
	}
	require.NotEmpty(t, found, "nothing in %s calls %s", tr, jsonPrinter)
	return found
}

// parsePackage returns a package's files, and the values that they give to the printer.
func parsePackage(t *testing.T, positions *token.FileSet, names []string) (files []*ast.File, printed []ast.Expr) {
	for _, name := range names {
		file, err := parser.ParseFile(positions, name, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		files = append(files, file)
		for node := range ast.Preorder(file) {
			if call, ok := node.(*ast.CallExpr); ok && types.ExprString(call.Fun) == jsonPrinter {
				printed = append(printed, call.Args[len(call.Args)-1])
			}
		}
	}
	return files, printed
}

func fieldsOf(value ast.Expr, info *types.Info) offer {
	fields := offer{}
	literal, isLiteral := value.(*ast.CompositeLit)
	if _, isMap := info.TypeOf(value).(*types.Map); !isLiteral || !isMap {
		addValue(fields, "", info.TypeOf(value))
		return fields
	}
	// The keys of a map literal are as fixed as the fields of a struct.
	for _, element := range literal.Elts {
		pair := element.(*ast.KeyValueExpr)
		path := "." + constant.StringVal(info.Types[pair.Key].Value)
		fields.Insert(path + " is never left out")
		addValue(fields, path, info.TypeOf(pair.Value))
	}
	return fields
}

// addValue describes a type as encoding/json writes it.
func addValue(fields offer, path string, t types.Type) {
	if method, _, _ := types.LookupFieldOrMethod(t, true, nil, "MarshalJSON"); method != nil {
		fields.Insert(path + " is written by " + strings.TrimPrefix(t.String(), "*"))
		return
	}
	switch t := t.Underlying().(type) {
	case *types.Pointer:
		addValue(fields, path, t.Elem())
	case *types.Slice:
		addValue(fields, path+"[]", t.Elem())
	case *types.Map:
		addValue(fields, path+".*", t.Elem())
	case *types.Struct:
		addStruct(fields, path, t)
	case *types.Basic:
		switch {
		case t.Info()&types.IsString != 0:
			fields.Insert(path + " is a string")
		case t.Info()&types.IsBoolean != 0:
			fields.Insert(path + " is a boolean")
		default:
			fields.Insert(path + " is a number")
		}
	default:
		fields.Insert(path + " is any value")
	}
}

func addStruct(fields offer, path string, t *types.Struct) {
	for i := range t.NumFields() {
		field := t.Field(i)
		name, options, _ := strings.Cut(reflect.StructTag(t.Tag(i)).Get("json"), ",")
		if field.Embedded() && name == "" {
			addValue(fields, path, field.Type())
		} else if field.Exported() && name != "-" {
			fieldPath := path + "." + cmp.Or(name, field.Name())
			if !strings.Contains(options, "omit") {
				fields.Insert(fieldPath + " is never left out")
			}
			addValue(fields, fieldPath, field.Type())
		}
	}
}
