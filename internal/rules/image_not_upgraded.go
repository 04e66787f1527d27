package rules

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// ImageNotUpgraded is a new version of Kubernetes for Machines whose image still has the old one.
const ImageNotUpgraded finding.Reason = "ImageNotUpgraded"

func init() { define(rule{reason: ImageNotUpgraded, find: imageNotUpgraded, judgesRendering: true}) }

var (
	// pinningFields name one image, whatever the Machine's version.
	pinningFields = []kinds.Path{
		"ami.id", "image", "image.id", "image.name", "image.uuid", "image.url", "image.filter.name", "image.imageRef.name",
		"image.marketplace.version", "image.computeGallery.version", "image.sharedGallery.version",
		"imageId", "imageName", "imageURL", "imageUUID", "template", "template.id", "template.name", "templateID",
		"customImage", "backend.docker.customImage",
	}
	// lookupFields narrow a provider's search for an image.
	lookupFields = []kinds.Path{
		"imageLookupFormat", "imageFamily", "image.marketplace.offer", "image.marketplace.sku",
		"image.computeGallery.name", "image.sharedGallery.name",
	}

	fetches        = regexp.MustCompile(`(?i)install|upgrade|download|curl|wget|sysext|https?://|\b(apt|t?dnf|yum|zypper|rpm|dpkg|tar|cp)\b`)
	namesNodeTools = regexp.MustCompile(`(?i)kubelet|kubeadm|\.k8s\.io|kubernetes[-_]`)
	runsScript     = regexp.MustCompile(`(?m)\.(sh|py)\b|\|\s*(sudo\s+)?(ba)?sh\b|ansible|^\s*(sudo\s+)?/(opt|usr/local)/`)
)

func imageNotUpgraded(ctx context.Context, s *subject) ([]finding.Finding, error) {
	// A MachinePool's image is edited in place, perhaps by the next object of the same file.
	kind := graph.OwnerKind(s.object)
	if kind == nil || !s.after.Changes(s.key) || s.isWrite && kind == kinds.MachinePool {
		return nil, nil
	}
	stored, err := s.stored(ctx)
	old, asked := graph.ValueAt[string](stored, kind.KubernetesVersion), graph.ValueAt[string](s.object, kind.KubernetesVersion)
	if old == asked || err != nil {
		return nil, err
	}
	from, errFrom := version.ParseGeneric(old)
	to, errTo := version.ParseGeneric(asked)
	if errFrom != nil || errTo != nil || from.EqualTo(to) {
		return nil, nil
	}
	ref := kind.InfrastructureRefIn(s.object.Object)
	if graph.ReferenceAt(s.object, ref).Target.Name == "" {
		return nil, nil
	}
	template, err := s.after.Get(ctx, graph.ReferenceAt(s.object, ref).Target)
	image := imageOf(template)
	if len(image) == 0 || fieldNaming(image, to, from) != "" {
		return nil, err
	}
	var fault string
	if field := fieldNaming(image, from, to); field != "" {
		fault = fmt.Sprintf("still names the old version in %s", field)
	} else if field := pinningField(image); field != "" && from.LessThan(to) { // To go back to the image's version is a repair.
		storedTemplate, err := s.before.Get(ctx, graph.ReferenceAt(stored, ref).Target)
		if !maps.Equal(image, imageOf(storedTemplate)) {
			return nil, err
		}
		if installs, err := s.mayInstallKubernetes(ctx, to); installs {
			return nil, err
		}
		fault = fmt.Sprintf("pins the same image in %s, and no command or file installs Kubernetes", field)
	} else {
		return nil, nil
	}
	return []finding.Finding{{
		Severity: finding.Warning, Field: kind.KubernetesVersion,
		Message: fmt.Sprintf("%s goes from %s to %s, but its %s %s. Use an image that has %[3]s", s.key, old, asked, template.GetKind(), fault),
	}}, nil
}

// imageOf returns the fields that name the image of a machine template, or of a MachinePool's infrastructure. It takes nil.
func imageOf(template *unstructured.Unstructured) map[kinds.Path]string {
	image := map[kinds.Path]string{}
	for _, spec := range []kinds.Path{"spec.template.spec", "spec.template", "spec.awsLaunchTemplate", "spec"} {
		for _, field := range slices.Concat(pinningFields, lookupFields) {
			switch value := graph.ValueAt[any](template, spec.Child(field)); value.(type) {
			case string, int64:
				image[field] = cmp.Or(image[field], fmt.Sprint(value))
			}
		}
	}
	return image
}

// fieldNaming is a field that names a version, as in v1.34.3 or 1-34-3, and so tells it from another version. It is "" if none does.
func fieldNaming(image map[kinds.Path]string, named, other *version.Version) kinds.Path {
	pattern := fmt.Sprintf(`(^|[^\d.])%d[._-]%d`, named.Major(), named.Minor())
	if named.Minor() == other.Minor() {
		pattern += fmt.Sprintf(`[._-]%d`, named.Patch())
	}
	names := regexp.MustCompile(pattern + `(\D|$)`)
	for _, field := range slices.Sorted(maps.Keys(image)) {
		if names.MatchString(image[field]) {
			return field
		}
	}
	return ""
}

func pinningField(image map[kinds.Path]string) kinds.Path {
	for _, field := range pinningFields {
		value := image[field]
		if value != "" && !strings.Contains(value, "{{") && !strings.Contains(value, "latest") && !strings.Contains(value, "/family/") {
			return field
		}
	}
	return ""
}

// mayInstallKubernetes holds in doubt: for a bootstrap provider other than kubeadm, and for a script that we cannot read.
func (s *subject) mayInstallKubernetes(ctx context.Context, asked *version.Version) (bool, error) {
	kind := graph.OwnerKind(s.object)
	holder, spec := s.object, kind.InlineBootstrap
	if kind.Cloner != kinds.ByKubeadm {
		if !isKubeadmConfig(graph.ReferenceAt(s.object, kind.BootstrapRef).Target) {
			return true, nil
		}
		config, err := s.after.Get(ctx, graph.ReferenceAt(s.object, kind.BootstrapRef).Target)
		if config == nil {
			return true, err
		}
		holder, spec = config, specOf(config)
	}
	var lines []string
	for _, list := range []kinds.Path{"bootCommands", "preKubeadmCommands", "postKubeadmCommands"} {
		commands, _, _ := unstructured.NestedStringSlice(holder.Object, spec.Child(list).Names()...) // The schema has checked them.
		lines = append(lines, commands...)
	}
	commands := strings.Join(lines, "\n")
	content := commands + "\n" + capi.StringAt(holder, spec.Child("ignition.containerLinuxConfig.additionalConfig"))
	for _, file := range graph.ItemsAt(holder, spec.Child("files")) {
		isOpaque := file.Object["contentFrom"] != nil || file.Object["encoding"] != nil
		if isOpaque && strings.Contains(content, path.Base(capi.StringAt(file, "path"))) {
			return true, nil
		}
		content += "\n" + capi.StringAt(file, "content")
	}
	installs := fetches.MatchString(content) && namesNodeTools.MatchString(content) || strings.Contains(content, asked.String())
	return installs || runsScript.MatchString(commands), nil
}
