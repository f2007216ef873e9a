/* The word __TIME__ disables the direct mode of ccache, which does not track the files of #embed. */
#include "supervisor/dashboard/assets.h"

#include <string.h>

#include "common/util.h"

/* The UMD build of Chart.js 3, from Debian's libjs-chart.js. */
#ifndef CHARTJS_PATH
#define CHARTJS_PATH "/usr/share/javascript/chart.js/chart.min.js"
#endif

#define HTML "text/html; charset=utf-8"
#define CSS "text/css; charset=utf-8"
#define SVG "image/svg+xml"
#define JAVASCRIPT "text/javascript; charset=utf-8"

static const unsigned char index_html[] = {
#embed "web/index.html"
};
static const unsigned char style_css[] = {
#embed "web/style.css"
};
static const unsigned char icon_svg[] = {
#embed "web/icon.svg"
};
static const unsigned char api_js[] = {
#embed "web/api.js"
};
static const unsigned char app_charts_js[] = {
#embed "web/app_charts.js"
};
static const unsigned char app_history_js[] = {
#embed "web/app_history.js"
};
static const unsigned char app_logs_js[] = {
#embed "web/app_logs.js"
};
static const unsigned char app_metrics_js[] = {
#embed "web/app_metrics.js"
};
static const unsigned char app_page_js[] = {
#embed "web/app_page.js"
};
static const unsigned char charts_js[] = {
#embed "web/charts.js"
};
static const unsigned char components_js[] = {
#embed "web/components.js"
};
static const unsigned char dom_js[] = {
#embed "web/dom.js"
};
static const unsigned char event_summary_js[] = {
#embed "web/event_summary.js"
};
static const unsigned char format_js[] = {
#embed "web/format.js"
};
static const unsigned char live_data_js[] = {
#embed "web/live_data.js"
};
static const unsigned char main_js[] = {
#embed "web/main.js"
};
static const unsigned char operations_js[] = {
#embed "web/operations.js"
};
static const unsigned char overview_js[] = {
#embed "web/overview.js"
};
static const unsigned char router_js[] = {
#embed "web/router.js"
};
static const unsigned char chart_library[] = {
#embed CHARTJS_PATH
};

#define ASSET(path, content_type, data) { path, content_type, data, sizeof(data) }

static const struct asset assets[] = {
    ASSET("/", HTML, index_html),
    ASSET("/style.css", CSS, style_css),
    ASSET("/icon.svg", SVG, icon_svg),
    ASSET("/api.js", JAVASCRIPT, api_js),
    ASSET("/app_charts.js", JAVASCRIPT, app_charts_js),
    ASSET("/app_history.js", JAVASCRIPT, app_history_js),
    ASSET("/app_logs.js", JAVASCRIPT, app_logs_js),
    ASSET("/app_metrics.js", JAVASCRIPT, app_metrics_js),
    ASSET("/app_page.js", JAVASCRIPT, app_page_js),
    ASSET("/charts.js", JAVASCRIPT, charts_js),
    ASSET("/components.js", JAVASCRIPT, components_js),
    ASSET("/dom.js", JAVASCRIPT, dom_js),
    ASSET("/event_summary.js", JAVASCRIPT, event_summary_js),
    ASSET("/format.js", JAVASCRIPT, format_js),
    ASSET("/live_data.js", JAVASCRIPT, live_data_js),
    ASSET("/main.js", JAVASCRIPT, main_js),
    ASSET("/operations.js", JAVASCRIPT, operations_js),
    ASSET("/overview.js", JAVASCRIPT, overview_js),
    ASSET("/router.js", JAVASCRIPT, router_js),
    ASSET("/chart.min.js", JAVASCRIPT, chart_library),
};

const struct asset *asset_find(const char *path)
{
    for (size_t i = 0; i < countof(assets); i++)
        if (strcmp(assets[i].path, path) == 0)
            return &assets[i];
    return nullptr;
}
