import js from "@eslint/js";
import globals from "globals";

export default [
  {
    files: ["autograd_magic/views/static/*.js"],
    languageOptions: { globals: globals.browser },
    rules: {
      ...js.configs.recommended.rules,
      eqeqeq: "error",
      "no-shadow": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Users' text must stay text: use element() from dom.js.",
        })),
      ],
      "no-restricted-syntax": [
        "error",
        {
          selector: "ImportDefaultSpecifier, ImportNamespaceSpecifier",
          message: "assets.py joins these modules into one, and follows only plain named imports.",
        },
      ],
    },
  },
];
