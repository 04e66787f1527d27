// Package kinds describes each kind of owner: an object that makes Machines.
// Shared code reads these descriptions and never asks which kind it has, and
// the webhook rules, match conditions and RBAC are generated from them.
//
// It imports no client, so that the history package stays light. The list of kinds
// belongs to the process: history's public functions take only an object's JSON.
package kinds

import (
	"cmp"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Kind describes one API version of a kind of owner. A path is empty where the kind has no such field.
type Kind struct {
	schema.GroupVersionKind
	// Resource is the plural name, and ShortName is kubectl's abbreviation.
	Resource, ShortName string
	Role                Role
	Cloner              Cloner
	// Lease is held by the kind's controller manager while it runs.
	Lease string
	// MachineLabel is the label in which a Machine has its owner's name.
	MachineLabel string
	// PartOf is another kind of owner that makes objects of this one. Such an object is no owner in its own right.
	PartOf *Kind
	// AtomicConditions says that status.conditions is one value to the API server, so that an apply of ours would erase the rest.
	AtomicConditions bool

	// ClusterName is empty for a control plane: it is the Cluster that names that.
	ClusterName       Path
	Paused            Path
	Replicas          Path
	Selector          Path
	KubernetesVersion Path
	// RolloutAfter is a time. Machines that are older get replaced.
	RolloutAfter    Path
	RolloutStrategy Path
	NamingTemplate  Path

	// MachineTemplate holds the metadata and the spec that Machines get.
	MachineTemplate Path
	// InfrastructureRef and BootstrapRef name the templates that are cloned for each Machine.
	// The first is empty for a control plane that may have it in any place: see [Kind.InfrastructureRefIn].
	InfrastructureRef, BootstrapRef Path
	// InlineBootstrap is a bootstrap configuration that is part of the owner. If it is
	// not among the Secret fields itself, it stands for those below it that are Cloned.
	InlineBootstrap Path
	// BootstrapConfig is the kind that each Machine gets of InlineBootstrap.
	BootstrapConfig schema.GroupKind
	// Clones says more of how a controller makes its clones ByContract.
	Clones Clones

	// Fields say what a change to each part of the spec does.
	Fields []Field
	// RollsOnlyWith has the fields that roll only under a setting.
	RollsOnlyWith map[Path]Setting
	// Content is set for a kind that is no owner and has a history: see [WithHistory].
	Content Content
	// Health are the conditions that are True on an owner that has converged.
	Health   []HealthCondition
	Topology Topology
}

// Role is what an owner's Machines are to their Cluster.
type Role int

// The roles, in the order in which we report on them.
const (
	ControlPlane Role = iota + 1
	Workers
)

// Cloner is the way in which a kind's controller makes a Machine.
type Cloner int

const (
	// ByContract makes what Cluster API's contract promises: a clone of the infrastructure template, and a Machine.
	ByContract Cloner = iota + 1
	// ByKubeadm adds a KubeadmConfig, made from the inline bootstrap configuration.
	ByKubeadm
	// ByMachineSet leaves it to MachineSets, which have the owner's machine template at the same path.
	ByMachineSet
	// AsMachineSet is that of a MachineSet itself.
	AsMachineSet
)

// UsesMachineSets reports whether it is a MachineSet that makes the Machines.
func (c Cloner) UsesMachineSets() bool { return c == ByMachineSet || c == AsMachineSet }

// Clones describes what a control plane's controller creates, beyond the contract.
type Clones struct {
	// ByApply is for server-side apply, which refuses unknown fields. A plain create drops them.
	ByApply bool
	// Compared says that a test holds our bootstrap config equal to the real controller's. Only then can its denial refuse a write.
	Compared bool
	// Labels are added to the Machine and to both its clones.
	Labels map[string]string
	// NamedAfterTemplate has the infrastructure machine take its template's name, and not its Machine's.
	NamedAfterTemplate bool
	// AnnotatesOnlyMachine leaves the machine template's annotations off the clones.
	AnnotatesOnlyMachine bool
	// MachineAnnotations hold a field of the owner as JSON.
	MachineAnnotations map[string]Path
	// Timeouts maps the owner's durations to the fields below a Machine's spec that have them in seconds.
	Timeouts map[Path]Path
}

// HealthCondition is a condition in an owner's status.
type HealthCondition struct {
	Type string
	// Unless is a field of the spec with which the controller does not report it.
	Unless Path
}

// Topology is a kind's place in the topology of a Cluster.
type Topology struct {
	// Entry is below spec.topology in a Cluster, and below spec in a ClusterClass.
	Entry Path
	// NameLabel has the name of an owner's item, if Entry is a list.
	NameLabel string
	// Fields maps the owner's fields to where its entry has them.
	Fields map[Path]Path
}

// PoolsIn returns the items of Entry in a decoded Cluster. It is empty for a kind whose entry is no list.
func (t Topology) PoolsIn(cluster map[string]any) (pools []map[string]any) {
	items, _ := Path("spec.topology").Child(t.Entry).In(cluster).([]any)
	for _, item := range items {
		pool, _ := item.(map[string]any)
		pools = append(pools, pool)
	}
	return pools
}

var known struct {
	sync.RWMutex
	kinds []*Kind
}

// Add makes a kind known, and returns it. Each file of this package adds one,
// and so can code that finds a kind at run time. Of several API versions, the
// first to be added is the one that we read and write, unless it was found at run time: then it is the last.
func Add(kind Kind) *Kind {
	known.Lock()
	defer known.Unlock()
	known.kinds = slices.DeleteFunc(slices.Clone(known.kinds), func(k *Kind) bool {
		return kind.FollowsContract() && k.GroupKind() == kind.GroupKind()
	})
	known.kinds = append(known.kinds, &kind)
	slices.SortStableFunc(known.kinds, func(a, b *Kind) int {
		return cmp.Or(cmp.Compare(a.Role, b.Role), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Group, b.Group))
	})
	return &kind
}

func everyVersion() []*Kind {
	known.RLock()
	defer known.RUnlock()
	return known.kinds
}

// All returns each kind in the version that we read and write: control planes first, then by name.
func All() []*Kind {
	return slices.CompactFunc(slices.Clone(everyVersion()), func(a, b *Kind) bool { return a.GroupKind() == b.GroupKind() })
}

// Of returns the description of one API version of a kind of owner, or nil.
// A control plane is described whether or not it has been added.
func Of(kind schema.GroupVersionKind) *Kind {
	if added := find(func(k *Kind) bool { return k.GroupVersionKind == kind }); added != nil {
		return added
	}
	if IsBuiltin(kind.GroupKind()) {
		return nil
	}
	return ControlPlaneByContract(kind)
}

// Preferred returns a kind in the version that we read and write, or nil.
func Preferred(kind schema.GroupKind) *Kind {
	return find(func(k *Kind) bool { return k.GroupKind() == kind })
}

func find(matches func(*Kind) bool) *Kind {
	all := everyVersion()
	if i := slices.IndexFunc(all, matches); i >= 0 {
		return all[i]
	}
	return nil
}

// Builtin returns those of [All] that have a file here and a fixed API version. An install names them, and covers the rest by their group.
func Builtin() []*Kind { return slices.DeleteFunc(All(), (*Kind).FollowsContract) }

// IsBuiltin reports whether a kind is among [Builtin].
func IsBuiltin(kind schema.GroupKind) bool {
	added := Preferred(kind)
	return added != nil && !added.FollowsContract()
}

// Remove forgets a kind that was found at run time.
func Remove(kind schema.GroupKind) {
	known.Lock()
	defer known.Unlock()
	known.kinds = slices.DeleteFunc(slices.Clone(known.kinds), func(k *Kind) bool { return k.FollowsContract() && k.GroupKind() == kind })
}
