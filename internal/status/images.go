package status

import (
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/secrets"
)

// machineSpecs are where a template, or the infrastructure of a MachinePool, describes a machine.
var machineSpecs = []kinds.Path{"spec.template.spec", "spec.template", "spec.awsLaunchTemplate", "spec"}

// imageFields name a machine's image. Each is looked for in every provider's templates, since many use the same names.
var imageFields = []kinds.Path{
	// AWS
	"ami.id", "ami.eksLookupType", "amiType", "amiVersion", "imageLookupFormat", "imageLookupOrg", "imageLookupBaseOS",
	// Azure
	"image.id", "image.marketplace.publisher", "image.marketplace.offer", "image.marketplace.sku", "image.marketplace.version",
	"image.computeGallery.gallery", "image.computeGallery.name", "image.computeGallery.version",
	"image.sharedGallery.gallery", "image.sharedGallery.name", "image.sharedGallery.version",
	// GCP
	"image", "imageFamily",
	// vSphere, CloudStack and Proxmox
	"template", "template.id", "template.name", "templateID",
	// OpenStack
	"image.filter.name", "image.imageRef.name", "imageUUID",
	// Docker
	"customImage", "backend.docker.customImage",
	// Metal3
	"image.url",
	// Hetzner
	"imageName", "imageURL", "installImage.image.name", "installImage.image.path", "installImage.image.url",
	// Nutanix, IBM Cloud and Oracle Cloud
	"image.name", "image.uuid", "imageId",
}

// imageIn returns the fields of an infrastructure template that name its image, or nil.
func imageIn(template *unstructured.Unstructured) map[string]string {
	for _, spec := range machineSpecs {
		image := map[string]string{}
		for _, field := range imageFields {
			switch value := spec.Child(field).In(template.Object); value.(type) {
			case string, int64:
				if value != "" {
					image[string(field)] = withoutCredentials(fmt.Sprint(value))
				}
			}
		}
		if len(image) > 0 {
			return image
		}
	}
	return nil
}

var (
	// urlQuery may hold a signature. A question mark alone is a wildcard in the name of an AMI.
	urlQuery    = regexp.MustCompile(`(?s)^(.*?://[^?#]*)[?#].*|^([^?]*)\?.*=.*`)
	urlUser     = regexp.MustCompile(`(?s)^(\w+://)?.*@`)
	imageDigest = regexp.MustCompile(`@sha\d+:[0-9a-f]+$`)
)

// withoutCredentials drops the user, the password and the query of a URL, and hides whatever else may be a secret.
func withoutCredentials(image string) string {
	const hidden = "<hidden>"
	digest := imageDigest.FindString(image)
	image = strings.TrimSuffix(image, digest)
	if query := strings.IndexAny(image, "?#"); query >= 0 && query < strings.LastIndex(image, "@") {
		return hidden // There is no telling the password from the query.
	}
	image = urlQuery.ReplaceAllString(urlUser.ReplaceAllString(image, "$1"), "$1$2")
	if (secrets.Place{}).Judge(image) == secrets.Secret {
		return hidden
	}
	return image + digest
}
