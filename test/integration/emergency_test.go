package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
)

// emergencyCommands gives the commands under each heading of the page.
func emergencyCommands() map[string]string {
	commands := map[string]string{}
	page := string(must(os.ReadFile(filepath.Join(env.Root, "docs", "emergency.md"))))
	for _, section := range regexp.MustCompile(`(?m)^#+ `).Split(page, -1) {
		heading, text, _ := strings.Cut(section, "\n")
		for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(text, -1) {
			commands[heading] += block[1]
		}
	}
	return commands
}

func TestTheEmergencyPagesCommandsDoWhatItSays(t *testing.T) {
	long(t)
	commands := emergencyCommands()
	unused := emergencyCommands()
	for restore, install := range map[string]func(installer){
		"With make": func(s installer) { s.make("deploy").exits(0) },
		"With Helm": func(s installer) { s.installChart("") },
	} {
		t.Run(restore, func(t *testing.T) {
			s := withoutCapiguard(t)
			follow := func(heading string) {
				require.Contains(t, commands, heading)
				delete(unused, heading)
				s.shell(commands[heading], "NAMESPACE="+s.ns, "OBJECT=md/"+canaryWorkers.name, "IMG=capiguard:latest").exits(0)
			}
			replicas := func() int32 {
				var deployment appsv1.Deployment
				require.NoError(t, env.Client.Get(t.Context(), installed, &deployment))
				return *deployment.Spec.Replicas
			}
			s.startCertManager()
			install(s)
			pod := s.startPod()
			s.awaitWebhooks()

			follow("Let one object through")
			s.tryFault().warned("cost-center", "MachineDeployment "+canaryWorkers.name)
			follow("Remove the exceptions")
			s.tryFault().refused()

			follow("Let one namespace through")
			s.eventually("the namespace is not checked", func(c *assert.CollectT) {
				unchecked := s.tryFault()
				require.NoError(c, unchecked.err)
				assert.Empty(c, unchecked.warnings)
			})
			follow("Remove the exceptions")
			s.awaitWebhooks()

			follow("Stop every refusal")
			s.eventually("nothing is refused", func(c *assert.CollectT) { assert.NoError(c, s.tryFault().err) })
			assert.True(t, s.recorded(), "history goes on")

			follow("Stop everything")
			s.eventually("nothing is recorded", func(c *assert.CollectT) { assert.False(c, s.recorded()) })
			s.edit(canaryWorkers, tier("unseen")).silent()
			assert.Zero(t, replicas())

			follow(restore)
			assert.EqualValues(t, 2, replicas())
			s.route(pod)
			s.awaitWebhooks()
			assert.Contains(t, strings.Join(s.revisions(canaryWorkers), ", "), "unobserved")
		})
	}
	assert.Empty(t, unused, "every command on the page is run")
}
