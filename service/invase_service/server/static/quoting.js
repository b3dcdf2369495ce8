// Users' text inside code that they will run.

export const forShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// A JSON string, number or list of strings is a Python one too.
export const forPython = (value) => ({ null: "None", true: "True", false: "False" })[JSON.stringify(value)] ?? JSON.stringify(value);
