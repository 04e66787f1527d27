package kinds

import "strings"

// The names of the kinds of template that are cloned for each Machine end in these.
const (
	InfrastructureSuffix = "MachineTemplate"
	BootstrapSuffix      = "ConfigTemplate"
)

// IsTemplate goes by the name of a kind, as Cluster API does.
func IsTemplate(kind string) bool { return strings.HasSuffix(kind, "Template") }

// IsMachineTemplate reports whether a kind of template is cloned for each Machine, as its infrastructure or its bootstrap config.
func IsMachineTemplate(kind string) bool {
	return strings.HasSuffix(kind, InfrastructureSuffix) || strings.HasSuffix(kind, BootstrapSuffix)
}
