package check

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/report"
)

// world is the state of one run: the input and the live objects around it, by namespace.
type world struct {
	*Run
	// live is what the consistency rules read.
	live graph.Reader
	// encrypted are the objects of the input that cannot be read.
	encrypted sets.Set[graph.Key]
	// busy are the namespaces that have something to check.
	busy []*namespace

	mu         sync.Mutex
	namespaces map[string]*namespace
	// findings are about the input as a whole.
	findings []finding.Finding
	skipped  report.Report
	// sources are the live and the rendered objects that the input was compared with.
	sources []map[string]any
}

func newWorld(r *Run) *world {
	return &world{Run: r, live: fleet.Objects(r.Client), encrypted: sets.New[graph.Key](), namespaces: map[string]*namespace{}}
}

func (w *world) namespace(name string) *namespace {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.namespaces[name] == nil {
		w.namespaces[name] = &namespace{
			world: w, name: name, probeIn: name, input: map[capi.Ref]*inputObject{}, deleted: map[capi.Ref]*inputObject{},
			classWork: classWork{topologies: map[string]*inputObject{}, placeholders: map[capi.Ref]*inputObject{}},
		}
	}
	return w.namespaces[name]
}

func (w *world) sorted() []*namespace {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.SortedFunc(maps.Values(w.namespaces), func(a, b *namespace) int { return cmp.Compare(a.name, b.name) })
}

// note adds a finding about the input as a whole, once.
func (w *world) note(found finding.Finding) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(w.findings, found) {
		w.findings = append(w.findings, found)
	}
}

// addSources takes nil too.
func (w *world) addSources(objects ...*unstructured.Unstructured) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, object := range objects {
		if object != nil {
			w.sources = append(w.sources, object.Object)
		}
	}
}

func (w *world) invalid(at *finding.Location, reason finding.Reason, message string) {
	w.findings = append(w.findings, finding.Finding{Severity: finding.Invalid, Reason: reason, Message: message, Location: at})
}

// skip notes something that is left out, and changes no exit code.
func (w *world) skip(reason report.SkipReason, name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.skipped.Skip(reason, name)
}

func (w *world) fleet() fleet.Live {
	return fleet.Live{Reader: w.Client, Unlisted: func(kind *kinds.Kind, err error) {
		w.skip(report.SkippedRight, uncheckedBy(err, "the live "+kind.Kind+"s").Message)
	}}
}
