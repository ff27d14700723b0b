// For all of the repository's scripts. `npm run lint` uses it from the top, so paths start there.
import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

const message = "Users' text must stay text, and never become markup.";

export default defineConfig(
  globalIgnores([".*/", "build/", "dist/", "labextension/lib/", "labextension/prebuilt/"]),
  js.configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property, message })),
      ],
    },
  },
  { files: ["labextension/*.js"], languageOptions: { sourceType: "commonjs" } },
  {
    files: ["autograd_magic/**/*.js", "tests/**/*.js"],
    languageOptions: { globals: globals.browser },
    rules: {
      "no-shadow": "error",
      "no-restricted-syntax": [
        "error",
        {
          selector: "ImportDefaultSpecifier, ImportNamespaceSpecifier",
          message: "assets.py joins these modules into one, and follows only plain named imports.",
        },
      ],
    },
  },
  {
    files: ["labextension/src/**/*.{ts,tsx}"],
    extends: [typescript.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    rules: {
      "@typescript-eslint/no-confusing-void-expression": ["error", { ignoreArrowShorthand: true }],
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
      "no-restricted-syntax": [
        "error",
        { selector: "JSXAttribute[name.name='dangerouslySetInnerHTML']", message },
      ],
    },
  },
);
