package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/manifest"
)

// verdicts is what a run found, wherever that stood in the input.
func (r run) verdicts() (found []string) {
	for _, o := range r.report().Objects {
		found = append(found, o.Verdict+" "+o.Title())
		for _, f := range o.Findings {
			found = append(found, f.Message)
		}
	}
	return found
}

func TestCheckGivesTheSameResultForEveryFormOfAFile(t *testing.T) {
	long(t)
	s := parallel(t)
	plain := string(shopAsWritten("throughput: 250", "throughput: 50"))
	windows := strings.ReplaceAll(plain, "\n", "\r\n")
	list := map[string]any{"apiVersion": "v1", "kind": "List", "items": parse(plain)}
	var stream string
	for _, object := range parse(plain) {
		stream += string(must(object.MarshalJSON()))
	}
	elsewhere := alone(t)
	elsewhere.givenDespite(parse(plain))
	exported := elsewhere.kubectl(nil, "get", "clusters,awsclusters,kcp,md,awsmachinetemplates,kubeadmconfigtemplates", "-o", "yaml",
		"--show-managed-fields").exits(0).stdout

	want := s.check(verbatim(plain), "-o", "json").exits(1, tooSlow).verdicts()
	for name, form := range map[string]string{
		"a byte order mark":                "\ufeff" + plain,
		"CRLF":                             windows,
		"UTF-16 as PowerShell saves it":    must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)),
		"empty and comment-only documents": "---\n" + strings.ReplaceAll(plain, "---\n", "---\n---\n# nothing\n--- # more\n") + "---\n",
		"anchors and a merge key": strings.NewReplacer("  name: shop-cp\nspec:\n  replicas", "  name: &cp shop-cp\nspec:\n  replicas",
			"Template, name: shop-cp}", "Template, name: *cp}", "{size: 40, type: gp3, throughput: 50}",
			"{<<: &slow {throughput: 50}, size: 40, type: gp3}").Replace(plain),
		"JSON objects":            stream,
		"a List":                  string(must(yaml.Marshal(list))),
		"what kubectl get prints": strings.ReplaceAll(exported, elsewhere.ns, s.ns),
		"what helm template prints": "---\n# Source: shop/templates/off.yaml\n\n---\n" + strings.ReplaceAll(plain, "---\n",
			"---\n# Source: shop/templates/cluster.yaml\n"),
		"among unrelated kinds": "{apiVersion: v1, kind: PodTemplate, metadata: {name: a}}\n---\n" + plain +
			"---\n{apiVersion: example.com/v1, kind: Unknown, metadata: {name: '${B}', namespace: c}}\n",
	} {
		r := s.check(verbatim(form), "-o", "json")
		require.Equal(t, 1, r.code, "%s: %s%s", name, r.stdout, r.stderr)
		assert.Equal(t, want, r.verdicts(), name)
		assert.Regexp(t, `throughput"?: ?50|^\{"apiVersion`, r.reportOn(kcp).Findings[0].Location.Text, name)
	}
}

func TestCheckReadsFilesFoldersAndKustomizations(t *testing.T) {
	s := parallel(t)
	templates := shop().with(mdTemplate, badKey).only(kcpTemplate, mdTemplate, configTemplate)
	files := map[string]string{
		"fleet/owners.yaml":           shop().only(cluster, awsCluster, kcp, md).String(),
		"fleet/README.md":             "a: b: c",
		"fleet/values.yaml":           "replicas: 2",
		"flux/kustomization.yaml":     "resources: [../prod/base/shop.yaml]",
		"far/kustomization.yaml":      "resources: [far.yaml]",
		"far/far.yaml":                strings.ReplaceAll(shop().String(), "shop", "far"),
		"fleet/templates/aws.yml":     templates.String(),
		"prod/kustomization.yaml":     "resources: [base]\npatches: [{path: key.yaml}]",
		"prod/key.yaml":               shop().with(kcpTemplate, badKey).only(kcpTemplate).String(),
		"prod/base/kustomization.yml": "resources: [shop.yaml]",
		"prod/base/shop.yaml":         shop().String(),
	}
	denial := fmt.Sprintf("fleet/templates/aws.yml:%d: the AWSMachine", lineOf(templates, "old-laptop"))

	s.checkIn(files, "-f", "fleet").exits(1, "AWSMachineTemplate shop-cp is neither")
	s.checkIn(files, "-f", "fleet", "-R").exits(1, denial, "Skipped 1 file with no manifest: fleet/values.yaml")
	s.checkIn(files, "-f", "fleet/owners.yaml", "-f", "fleet/templates/aws.yml").exits(1, denial)
	s.checkIn(files, "-k", "flux").exits(2, "--load-restrictor=LoadRestrictionsNone")
	s.checkIn(files, "-k", "flux", "--load-restrictor=LoadRestrictionsNone").exits(0, "2 admitted")
	s.checkIn(files, "-k", "prod", "-k", "far").exits(1, fmt.Sprintf("prod/key.yaml:%d: ",
		lineOf(verbatim(files["prod/key.yaml"]), "old-laptop")), "| sshKeyName: old-laptop", "3 admitted, 1 denied")
}

func TestCheckNamesTheLineOfInputThatItCannotUse(t *testing.T) {
	s := parallel(t)
	for name, test := range map[string]struct {
		file         verbatim
		line, saying string
	}{
		"broken YAML": {shopAsWritten("replicas: 2", "replicas: 2: 3"), "2: 3", "broken YAML: mapping values are not allowed"},
		"a value of the wrong type": {
			shopAsWritten("replicas: 2", "replicas: two"), "two", "MachineDeployment shop-workers: spec.replicas has a value of the type string",
		},
		"another namespace": {
			shopAsWritten("  name: shop-cp\nspec:\n  replicas", "  name: shop-cp\n  namespace: far\nspec:\n  replicas"), "far",
			`KubeadmControlPlane shop-cp: its namespace "far"`,
		},
		"a variable for a number": {shopAsWritten("replicas: 2", "replicas: ${WORKERS}"), "${", "${WORKERS} has not been substituted"},
		"a variable that is denied": {
			shopAsWritten("sshKeyName: ops\n      rootVolume: {size: 80", "sshKeyName: ${KEY}\n      rootVolume: {size: 80"), "${",
			"${KEY} has not been substituted",
		},
		"a variable for a version": {
			shopAsWritten("      version: v1.34.3", "      version: ${VERSION}"), "${", "${VERSION} has not been substituted",
		},
		"a variable in a reference": {verbatim(shop().with(md, pointMD(`"${NAME}"`)).String()), "${", "${NAME} has not been substituted"},
		"a variable in a name": {
			verbatim(shop().with(md, `metadata: {name: "${NAME}-md"}`).String()), "${", "${NAME} has not been substituted",
		},
		"an object twice": {
			shopAsWritten() + "---\n# again\n" + verbatim(strings.Replace(shop().with(md, tier("batch")).only(md).String(), "v1beta2",
				"v1beta2 # second", 1)),
			"# second", "MachineDeployment shop-workers is given twice with different content; the other is at <stdin>:",
		},
	} {
		r := s.check(test.file)
		assert.Equal(t, 2, r.code, name)
		assert.Contains(t, r.stdout, "invalid: "+atLineOf(test.file, test.line)+test.saying, name)
	}
}

func TestCheckTakesAScriptsVariableAndAnEqualCopy(t *testing.T) {
	s := parallel(t)
	script := shop().with(configTemplate,
		`spec: {template: {spec: {preKubeadmCommands: ["echo ${HOSTNAME}"], files: [{path: /a.sh, content: "cd ${HOME}"}]}}}`)
	s.check(append(script, script.get(md))).exits(0, "2 admitted", "0 warnings")
	assert.NotContains(t, s.check(script.with(configTemplate, badUser)).exits(1, "must be ssh-ed25519 keys").stdout, "substituted")
}

func TestCheckWarnsOfAVariableThatAdmissionLetsThrough(t *testing.T) {
	s := parallel(t)
	file := shop().with(md, `spec: {template: {spec: {failureDomain: "${ZONE}"}}}`)
	s.check(file).exits(0, "warning: "+atLineOf(file, "${ZONE}")+"${ZONE} has not been substituted")
	s.check(file, "--fail-on=UnsubstitutedVariable").exits(1, "error: "+atLineOf(file, "${ZONE}"))
}

func TestCheckDoesNotPassInputThatHoldsNothingToCheck(t *testing.T) {
	s := parallel(t)
	for _, file := range []fmt.Stringer{verbatim(""), verbatim("# nothing\n"),
		verbatim("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}")} {
		s.check(file).exits(2, "the input holds no control plane", "Nothing was checked.")
	}
	assert.Equal(t, finding.Invalid, s.checkIn(nil, "-f", ".", "-o", "json").exits(2).report().Findings[0].Severity)
}

func TestCheckRefusesInputPastALimitUnderAMemoryCap(t *testing.T) {
	s := parallel(t)
	capKiB := fmt.Sprint(512 << 10)
	if slices.Contains(raced, "kubectl-capiguard") {
		capKiB = "unlimited" // The detector's own mappings would count. The reader's unit tests bound what it allocates.
	}
	laughs := "a0: &a0 lol\n"
	for i := range 12 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 10))
	}
	for words, file := range map[string]string{
		"larger than the limit of 64 MiB":            strings.Repeat("#", manifest.MaxSize+1),
		"nested deeper than the limit of 200 levels": "a: " + strings.Repeat("[", 1e6),
		"aliases expand past the limit of 16 MiB":    laughs,
	} {
		cmd := s.command("sh", append([]string{"-c", `ulimit -d "$0" && exec "$@"`, capKiB}, s.checkCommand("-f", "-").Args...)...)
		cmd.Stdin = strings.NewReader(file)
		s.run(cmd).exits(2, "<stdin>", words)
	}
}
