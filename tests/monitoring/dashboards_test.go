// Holds the dashboards against the types and constraints of Grafana's Foundation SDK.
package dashboards

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/grafana/grafana-foundation-sdk/go/cog/plugins"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
)

type strict interface {
	UnmarshalJSONStrict(text []byte) error
	Validate() error
}

func decode(text []byte, into strict) error {
	// It returns an empty list of errors, not nil, when all is well.
	if err := into.UnmarshalJSONStrict(text); err != nil && err.Error() != "" {
		return err
	}
	return into.Validate()
}

func check(text string) error {
	// The SDK takes any query for one of an unknown data source, so these are decoded apart.
	var board struct {
		Panels []struct{ Targets []json.RawMessage }
	}
	if err := json.Unmarshal([]byte(text), &board); err != nil {
		return err
	}
	for _, panel := range board.Panels {
		for _, target := range panel.Targets {
			if err := decode(target, &prometheus.Dataquery{}); err != nil {
				return err
			}
		}
	}
	return decode([]byte(text), &dashboard.Dashboard{})
}

func TestTheSdkAcceptsEachDashboardAndRefusesMistakes(t *testing.T) {
	plugins.RegisterDefaultPlugins()
	files, _ := filepath.Glob("../../charts/weir/files/dashboards/*.json")
	if len(files) != 2 {
		t.Fatalf("found %v", files)
	}
	mistakes := map[string]string{`"gridPos"`: `"gridPosition"`, `"expr"`: `"query"`, `"showLegend"`: `"show"`, `"w": 8`: `"w": "8"`}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err == nil {
			err = check(string(text))
		}
		if err != nil {
			t.Errorf("%s: %v", file, err)
		}
		for right, wrong := range mistakes {
			if check(strings.Replace(string(text), right, wrong, 1)) == nil {
				t.Errorf("%s: %s went unnoticed", file, wrong)
			}
		}
	}
}
