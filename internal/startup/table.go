package startup

import (
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/version"
)

// ErrNoTable says that the settings of a version cannot be judged.
var ErrNoTable = errors.New("no table of flags")

// table is what the programs of one release take. "make node-table" writes it from their own code.
type table struct {
	Version      string                      `json:"version"`
	Flags        map[Program]map[string]flag `json:"flags"`
	Gates        map[string]gate             `json:"gates"`
	KubeadmGates map[string]gate             `json:"kubeadmGates"`
	// Names has the values that are allowed for each sort of thing, such as "admission plugin".
	Names map[string][]string `json:"names"`

	release *version.Version
}

type flag struct {
	Type       string `json:"type"`
	Deprecated bool   `json:"deprecated"`
}

type gate struct {
	Default bool `json:"default"`
	// Locked gates may only be set to their default.
	Locked     bool `json:"locked"`
	Deprecated bool `json:"deprecated"`
	// Needs are the gates that must be on while this one is.
	Needs []string `json:"needs"`
}

//go:embed tables
var tableFiles embed.FS

// tables are in the order of their versions.
var tables = sync.OnceValue(readTables)

func readTables() (all []*table) {
	paths, _ := fs.Glob(tableFiles, "tables/*.json") // The pattern is sound.
	for _, path := range paths {
		t := &table{}
		text, err := tableFiles.ReadFile(path)
		utilruntime.Must(errors.Join(err, json.Unmarshal(text, t)))
		t.release = version.MustParseSemantic(t.Version)
		all = append(all, t)
	}
	return all
}

func tableFor(v *version.Version) (*table, error) {
	all := tables()
	i := slices.IndexFunc(all, func(t *table) bool { return t.release.Major() == v.Major() && t.release.Minor() == v.Minor() })
	if i < 0 {
		return nil, fmt.Errorf("v%d.%d, for which capiguard has %w (it has those of %s to %s)",
			v.Major(), v.Minor(), ErrNoTable, all[0].minor(), all[len(all)-1].minor())
	}
	return all[i], nil
}

// Covers says if there is no table for a version.
func Covers(v *version.Version) error {
	_, err := tableFor(v)
	return err
}

func (t *table) minor() string { return fmt.Sprintf("v%d.%d", t.release.Major(), t.release.Minor()) }
