import js from "@eslint/js";

// TypeScript finds undefined names, and knows the browser's and Node's.
export default [{ rules: { ...js.configs.recommended.rules, "no-undef": "off" } }];
