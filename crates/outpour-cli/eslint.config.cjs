// The lint rules for the dashboard and its tests. Run them with scripts/lint-dashboard.

const { configs } = require("@eslint/js");
const globals = require("globals");

module.exports = [
  configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error", "no-implied-eval": "error" },
  },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
];
