//go:build release

package integration

import (
	"archive/tar"
	"compress/gzip"
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"sigs.k8s.io/yaml"
)

// These tests build for four platforms, which takes too long for CI. make test-release runs them.

const (
	module         = "github.com/capiguard/capiguard"
	releaseVersion = "v0.0.1-test"
)

// in runs a program in a folder, with more of an environment.
func (s *sandbox) in(dir string, environment []string, program string, args ...string) run {
	s.t.Helper()
	cmd := s.command(program, args...)
	cmd.Dir, cmd.Env = dir, append(cmd.Env, environment...)
	return s.run(cmd)
}

func (s *sandbox) make(args ...string) run {
	s.t.Helper()
	// An IMG of the caller's would have it push.
	return s.in(env.Root, []string{"IMG=", "MAKEFLAGS="}, "make", append(args, "VERSION="+releaseVersion)...)
}

// unpack writes the regular files of a gzipped tar into dir, each under its base name.
func unpack(t *testing.T, archive, dir string) (names []string) {
	file := must(os.Open(archive))
	defer file.Close()
	entries := tar.NewReader(must(gzip.NewReader(file)))
	for {
		header, err := entries.Next()
		if err == io.EOF {
			return names
		}
		require.NoError(t, err)
		if header.Typeflag == tar.TypeReg {
			names = append(names, header.Name)
			require.NoError(t, os.WriteFile(filepath.Join(dir, filepath.Base(header.Name)), must(io.ReadAll(entries)),
				header.FileInfo().Mode().Perm()|0o200))
		}
	}
}

// builtFor gives a program's platform, and checks that it needs no C library.
func builtFor(t *testing.T, program string) string {
	settings := map[string]string{}
	for _, setting := range must(buildinfo.ReadFile(program)).Settings {
		settings[setting.Key] = setting.Value
	}
	assert.Equal(t, "0", settings["CGO_ENABLED"])
	return settings["GOOS"] + "/" + settings["GOARCH"]
}

// usePlugin works as a user would, outside the checkout, with only kubectl and the plugin in bin on the PATH.
func (s *sandbox) usePlugin(bin string) {
	elsewhere := s.t.TempDir()
	require.NoError(s.t, os.Symlink(env.Kubectl(), filepath.Join(bin, "kubectl")))
	require.NoError(s.t, os.Symlink("kubectl-capiguard", filepath.Join(bin, "kubectl_complete-capiguard")))
	kubectl := func(args ...string) run {
		return s.in(elsewhere, []string{"PATH=" + bin}, filepath.Join(bin, "kubectl"), args...)
	}
	require.NoError(s.t, os.WriteFile(filepath.Join(elsewhere, "good.yaml"), []byte(shop().String()), 0o600))
	require.NoError(s.t, os.WriteFile(filepath.Join(elsewhere, "bad.yaml"), []byte(shop().with(kcpTemplate, badKey).String()), 0o600))

	kubectl("capiguard", "version").exits(0, "kubectl capiguard version "+releaseVersion+"\n")
	kubectl("capiguard", "check", "-n", s.ns, "-f", "good.yaml").exits(0)
	kubectl("capiguard", "check", "-n", s.ns, "-f", "bad.yaml").exits(1, "sshKeyName must be one of")
	s.given(workers())
	s.edit(md, both(because("move to batch"), tier("batch"))).allowed()
	kubectl("capiguard", "history", "-n", s.ns, "md/shop-workers").exits(0, "InPlace", "move to batch")
	kubectl("__complete", "capiguard", "history", "-n", s.ns, "md/").exits(0, "md/shop-workers")
}

func TestReleaseArchivesMatchTheirChecksumsAndHoldAWorkingPlugin(t *testing.T) {
	s := alone(t)
	s.make("dist").exits(0)
	dist := filepath.Join(env.Root, "dist")
	checksums := string(must(os.ReadFile(filepath.Join(dist, "checksums.txt"))))
	krew := gjson.GetBytes(must(yaml.YAMLToJSON(must(os.ReadFile(filepath.Join(dist, "krew", "capiguard.yaml"))))), "spec")
	assert.Equal(t, releaseVersion, krew.Get("version").Str)

	unpacked := map[string]string{}
	for _, entry := range krew.Get("platforms").Array() {
		name, dir := filepath.Base(entry.Get("uri").Str), t.TempDir()
		sum := fmt.Sprintf("%x", sha256.Sum256(must(os.ReadFile(filepath.Join(dist, name)))))
		assert.Equal(t, sum, entry.Get("sha256").Str)
		assert.Contains(t, checksums, sum+"  "+name+"\n")
		assert.ElementsMatch(t, []string{"kubectl-capiguard", "LICENSE", "README.md"}, unpack(t, filepath.Join(dist, name), dir))
		platform := builtFor(t, filepath.Join(dir, entry.Get("bin").Str))
		assert.Equal(t, platform, entry.Get("selector.matchLabels.os").Str+"/"+entry.Get("selector.matchLabels.arch").Str)
		unpacked[platform] = dir
	}
	for _, platform := range []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64"} {
		require.Contains(t, unpacked, platform)
	}
	s.usePlugin(unpacked[runtime.GOOS+"/"+runtime.GOARCH])
}

// It installs the last commit, as a user would get it.
func TestReleaseByGoInstallFromAGitURLGivesAWorkingPlugin(t *testing.T) {
	s := alone(t)
	scratch, bin := t.TempDir(), t.TempDir()
	repository := filepath.Join(scratch, "capiguard.git")
	s.in(scratch, nil, "git", "clone", "--quiet", "--bare", env.Root, repository).exits(0)
	s.in(repository, nil, "git", "tag", "--no-sign", releaseVersion, "HEAD").exits(0)
	s.in(env.Root, nil, "go", "mod", "download").exits(0)
	downloads := filepath.Join(strings.TrimSpace(s.in(scratch, nil, "go", "env", "GOMODCACHE").exits(0).stdout), "cache", "download")

	s.in(scratch, []string{
		// Our module comes from that repository and the rest from this machine, into a module cache that is thrown away.
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GIT_ALLOW_PROTOCOL=file", "GONOPROXY=" + module, "GOPROXY=file://" + downloads, "GOSUMDB=off",
		"GOMODCACHE=" + filepath.Join(scratch, "modules"), "GOBIN=" + bin,
		// The flags of a release, so that its build cache serves.
		"CGO_ENABLED=0", "GOFLAGS=-trimpath -modcacherw",
	}, "go", "install", module+"/cmd/kubectl-capiguard@"+releaseVersion).exits(0)
	s.usePlugin(bin)
}

func TestReleaseImageHoldsTheServerForBothPlatformsAndRunsAsNonRoot(t *testing.T) {
	s := alone(t)
	s.make("image").exits(0)
	layout := filepath.Join(env.Root, "bin", "image")
	blob := func(descriptor gjson.Result) string {
		return filepath.Join(layout, "blobs", strings.Replace(descriptor.Get("digest").Str, ":", "/", 1))
	}
	read := func(path string) gjson.Result { return gjson.ParseBytes(must(os.ReadFile(path))) }
	indexes := read(filepath.Join(layout, "index.json")).Get("manifests").Array()
	require.Len(t, indexes, 1)

	var platforms []string
	for _, descriptor := range read(blob(indexes[0])).Get("manifests").Array() {
		platform := descriptor.Get("platform.os").Str + "/" + descriptor.Get("platform.architecture").Str
		platforms = append(platforms, platform)
		manifest, dir := read(blob(descriptor)), t.TempDir()
		config := read(blob(manifest.Get("config")))
		assert.Equal(t, platform, config.Get("os").Str+"/"+config.Get("architecture").Str)
		assert.Equal(t, "65532:65532", config.Get("config.User").Str)
		assert.JSONEq(t, `["/ko-app/webhook"]`, config.Get("config.Entrypoint").Raw)

		var files []string
		for _, layer := range manifest.Get("layers").Array() {
			files = append(files, unpack(t, blob(layer), dir)...)
		}
		assert.Equal(t, []string{"/ko-app/webhook"}, files)
		server := filepath.Join(dir, "webhook")
		assert.Equal(t, platform, builtFor(t, server))
		if platform == runtime.GOOS+"/"+runtime.GOARCH {
			s.in(dir, nil, server, "--version").exits(0, "webhook version "+releaseVersion+"\n")
		}
	}
	assert.ElementsMatch(t, []string{"linux/amd64", "linux/arm64"}, platforms)
}

func TestReleaseImageIsPushedOnlyToAPlaceThatIsNamedInFull(t *testing.T) {
	s := alone(t)
	s.make("image", "IMG=127.0.0.1:1/capiguard@sha256:0").exits(2, "IMG must be HOST/NAME")

	// emptybase's registry on loopback takes pushes too.
	s.in(filepath.Join(env.Root, "hack", "emptybase"), []string{"MAKEFLAGS="}, "go", "run", ".", "sh", "-ec", `
		registry=${KO_DEFAULTBASEIMAGE%%/*}
		make -C ../.. image VERSION=`+releaseVersion+` IMG="$registry/team/capiguard:rc"
		curl --fail --silent --noproxy '*' "http://$registry/v2/team/capiguard/manifests/rc"`,
	).exits(0, "/team/capiguard:rc@sha256:", `"architecture":"amd64"`, `"architecture":"arm64"`)
}
