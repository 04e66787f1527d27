// Command nodetables writes the table of one minor version of Kubernetes into internal/startup/tables.
// It builds describe.go against that release, which takes several minutes.
package main

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/semver"
)

//go:embed describe.go
var describe []byte

func main() {
	if len(os.Args) != 2 || semver.Canonical(os.Args[1]) != os.Args[1] || semver.Major(os.Args[1]) != "v1" {
		log.Fatal("give one release of Kubernetes, as in: make node-table RELEASE=v1.34.4")
	}
	if err := generate(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

// leaf matches a JSON object or list that has only scalars or lists in it.
var leaf = regexp.MustCompile(`\{\s+"(type|default|locked|deprecated|needs)": [^{}]*\}`)

func generate(release string) error {
	dir, err := os.MkdirTemp("", "nodetables")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	module, err := moduleFor(dir, release)
	if err != nil {
		return err
	}
	for name, content := range map[string][]byte{"go.mod": module, "describe.go": describe} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			return err
		}
	}
	source, err := runGo(dir, "list", "-mod=mod", "-f={{.Dir}}", "k8s.io/kubernetes/cmd/kubelet/app/options")
	if err != nil {
		return err
	}
	windowsFlags := filepath.Join(string(bytes.TrimSpace(source)), "osflags_windows.go")
	// The program runs once, so it is not worth optimising.
	table, err := runGo(dir, "run", "-mod=mod", "-trimpath", "-gcflags=all=-dwarf=false -l -N", "describe.go", release, windowsFlags)
	if err != nil {
		return err
	}
	// One line for each flag and gate lets a reviewer compare two tables.
	var indented bytes.Buffer
	if err := json.Indent(&indented, table, "", " "); err != nil {
		return err
	}
	text := leaf.ReplaceAllFunc(indented.Bytes(), func(object []byte) []byte { return bytes.Join(bytes.Fields(object), nil) })
	return os.WriteFile(filepath.Join("internal", "startup", "tables", semver.MajorMinor(release)+".json"), text, 0o644)
}

// moduleFor is a go.mod that requires a release. Kubernetes' own names its staging modules
// by their folders, so each is replaced with the module that was published from that folder.
func moduleFor(dir, release string) ([]byte, error) {
	path, err := runGo(dir, "list", "-m", "-f={{.GoMod}}", "k8s.io/kubernetes@"+release)
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(string(bytes.TrimSpace(path)))
	if err != nil {
		return nil, err
	}
	upstream, err := modfile.Parse("go.mod", text, nil)
	if err != nil {
		return nil, err
	}
	module := fmt.Appendf(nil, "module describe\ngo %s\nrequire k8s.io/kubernetes %s\n", runtimeVersion, release)
	for _, staging := range upstream.Replace {
		module = fmt.Appendf(module, "replace %[1]s => %[1]s %s\n", staging.Old.Path, publishedAs(dir, staging.Old.Path, release))
	}
	return module, nil
}

// runtimeVersion is the version of Go's language that describe.go needs.
const runtimeVersion = "1.26.0"

// publishedAs is the version of a staging module for a release. Where the module proxy lacks that, it is the newest of the same minor.
func publishedAs(dir, module, release string) string {
	exact := "v0" + strings.TrimPrefix(release, "v1")
	listed, _ := runGo(dir, "list", "-m", "-versions", module) // The build says so if a module that it needs is missing.
	versions := slices.DeleteFunc(strings.Fields(string(listed)), func(version string) bool {
		return semver.MajorMinor(version) != semver.MajorMinor(exact) || semver.Prerelease(version) != ""
	})
	if len(versions) == 0 || slices.Contains(versions, exact) {
		return exact
	}
	return versions[len(versions)-1]
}

func runGo(dir string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	command := exec.Command("go", args...)
	command.Dir, command.Stderr, command.Env = dir, &stderr, append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=")
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return output, nil
}
