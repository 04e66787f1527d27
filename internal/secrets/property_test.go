package secrets_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"

	"github.com/capiguard/capiguard/internal/secrets"
)

// filled is a decoded value of a type, with what text returns in each of its strings.
func filled(t reflect.Type, path string, text func(path string) string) any {
	switch t.Kind() {
	case reflect.String:
		return text(path)
	case reflect.Pointer:
		return filled(t.Elem(), path, text)
	case reflect.Slice:
		return []any{filled(t.Elem(), path, text)}
	case reflect.Map:
		return map[string]any{"any": filled(t.Elem(), path+".any", text)}
	case reflect.Struct:
		members := map[string]any{}
		for field := range t.Fields() {
			switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
			case field.Anonymous && name == "":
				inline, _ := filled(field.Type, path, text).(map[string]any)
				for name, member := range inline {
					members[name] = member
				}
			case name != "" && name != "-":
				members[name] = filled(field.Type, path+"."+name, text)
			}
		}
		return members
	default:
		return nil
	}
}

// namesSomething matches the places of kubeadm's configuration that hold a name, an image or a taint, and so no free-form text.
var namesSomething = regexp.MustCompile(`(?i)\.taints\.|\.secret\.|ref\.|(args|envs|volumes|users|env)\.name$|\.image(tag|repository)$`)

// Cluster API's own type tells the places, so that a field which a later release adds is tried too.
func TestASecretInAnyTextOfABootstrapConfigurationIsNeitherKeptNorQuoted(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for shape, secret := range map[string]func() string{
		"a generated token":   func() string { return fmt.Sprintf("HUSH%016x%016x", random.Uint64(), random.Uint64()) },
		"a password in a URL": func() string { return fmt.Sprintf("https://ops:HUSH%d@example.com", random.Int()) },
		"an assignment":       func() string { return fmt.Sprintf("user=ops password=HUSH%d", random.Int()) },
		"several lines":       func() string { return fmt.Sprintf("one line\nand HUSH%d", random.Int()) },
	} {
		planted := map[string]string{}
		spec := filled(reflect.TypeFor[bootstrapv1.KubeadmConfigSpec](), "spec", func(path string) string {
			// A public key looks random, and an undo must be able to restore it.
			if namesSomething.MatchString(path) || shape == "a generated token" && regexp.MustCompile(`(AuthorizedKeys|Hashes)$`).MatchString(path) {
				return "a"
			}
			planted[path] = secret()
			return planted[path]
		})
		config := map[string]any{"kind": kubeadm, "spec": spec}
		assert.Greater(t, len(planted), 80)

		concealed, _ := secrets.Conceal(config)
		kept, redactor := fmt.Sprint(concealed), secrets.NewRedactor(config)
		for path, value := range planted {
			assert.NotContains(t, kept, value, "%s at %s", shape, path)
			assert.NotContains(t, redactor.Quoted(fmt.Sprintf("%q, or %s, is refused", value, value)), "HUSH", "%s at %s", shape, path)
		}
	}
}
